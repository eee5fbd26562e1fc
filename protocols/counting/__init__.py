"""Baseline protocols that estimate the number of tags, without reading any."""
