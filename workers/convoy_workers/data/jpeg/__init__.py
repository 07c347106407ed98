"""Cutting a JPEG without decoding it."""
