"""Signal corrections, each applied only if it improves command detection."""
