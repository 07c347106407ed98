"""Seeing every run through to its end."""
