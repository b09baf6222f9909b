"""The published tables of numbers, as pure functions of trials."""
