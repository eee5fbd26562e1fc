"""Sites: tags that move through radio fields, in simulated time (docs/sites.md)."""
