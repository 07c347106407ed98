"""The nets, their initialisations and their weight files."""
