"""Delimited text tables. These modules import pyarrow, so import them late."""
