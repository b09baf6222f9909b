"""A sweep, from its settings to its published tables."""
