"""Results, their storage and their analysis."""
