"""Turns a model's name into exact files and settings, without loading weights."""
