"""A served reader with no network protocol: settings in, reads and events out."""
