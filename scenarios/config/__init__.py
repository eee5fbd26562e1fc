"""The schema and loader of scenario files."""
