"""Scenario files, the world over time, running and scoring."""
