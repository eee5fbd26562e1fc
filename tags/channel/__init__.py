"""The channel from the tags to the reader."""
