"""Render a stored run as one HTML page."""
