"""Paired differences between two sides, and the release gate."""
