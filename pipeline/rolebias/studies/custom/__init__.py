"""A user's own study, from a YAML or a Python file."""

PROBES = ()
"""Each is made when its file is read."""
