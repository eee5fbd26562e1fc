"""Terminal output: JSON, tables and progress bars."""
