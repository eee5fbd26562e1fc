"""Pure statistics: how many tags there are, and how many left, stayed and arrived."""
