"""Packed data sets: writing them, ordering their samples and streaming batches."""
