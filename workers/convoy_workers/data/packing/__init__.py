"""Turning images, as they ship, into WebDataset shards with a manifest."""
