"""Sources of frames: traces, recordings and CSV files."""
