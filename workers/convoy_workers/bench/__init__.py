"""Timing this machine, with no cluster."""
