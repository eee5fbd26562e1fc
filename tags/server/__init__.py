"""Execution of wire-protocol requests."""
