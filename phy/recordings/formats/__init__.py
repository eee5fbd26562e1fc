"""Recording file formats."""
