"""One handler per command family."""
