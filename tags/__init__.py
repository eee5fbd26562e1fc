"""The tag population."""
