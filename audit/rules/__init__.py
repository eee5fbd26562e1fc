"""The Gen2 rules that the audit checks."""
