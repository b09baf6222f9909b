"""Programs for those who work on rolebias. None is installed."""
