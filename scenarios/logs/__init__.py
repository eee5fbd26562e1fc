"""Load the tag-read logs of real readers, and replay them as populations over time."""
