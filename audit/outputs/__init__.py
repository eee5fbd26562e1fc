"""Frame listings, timing diagrams and VCD export."""
