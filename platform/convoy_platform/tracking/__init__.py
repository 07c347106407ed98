"""The queryable record of runs."""
