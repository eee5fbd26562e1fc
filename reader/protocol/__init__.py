"""Reader-protocol plug-ins: their interface, and the code that runs them."""
