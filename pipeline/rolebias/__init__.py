"""Measures how a language model's judgment changes with who said something."""

__version__ = "0.1.0"
