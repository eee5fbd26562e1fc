"""Backends that carry the MAC's commands to the tags."""
