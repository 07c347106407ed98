"""Fetching, exporting and using trained nets, in the calling process."""
