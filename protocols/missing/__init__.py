"""Protocols that check a list of known tags and name the missing ones (docs/protocols.md)."""
