"""Churn monitoring by seeded scans or session flags."""
