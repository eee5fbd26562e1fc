"""The reader: its MAC and its policies."""
