"""Detection of commands, replies and carrier transitions in samples."""
