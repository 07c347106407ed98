"""The alternatives, set up as an expert would."""
