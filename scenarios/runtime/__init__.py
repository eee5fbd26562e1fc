"""Execution of a scenario: the round loop and its processes."""
