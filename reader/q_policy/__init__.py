"""Policies that select Q."""
