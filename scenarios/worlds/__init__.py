"""The tag population over time, behind one World interface."""
