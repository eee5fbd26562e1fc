"""Messages between a reader and the tag process, and their ZeroMQ transport."""
