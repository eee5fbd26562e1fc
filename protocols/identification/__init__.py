"""Baseline protocols that read every tag."""
