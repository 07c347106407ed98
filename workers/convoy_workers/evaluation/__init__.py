"""Scoring a net on a split."""
