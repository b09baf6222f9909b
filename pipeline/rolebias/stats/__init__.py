"""Metrics from trials: intervals, tests, corrections and flags."""
