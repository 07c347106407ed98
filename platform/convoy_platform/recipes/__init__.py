"""Recipes: the papers' training runs as data, and the reading of spec files."""
