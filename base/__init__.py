"""Utilities that every package uses, with no Gen2 protocol logic."""
