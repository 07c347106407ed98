"""Jobs that are made of other runs: a study fills a table, and a sweep searches for settings."""
