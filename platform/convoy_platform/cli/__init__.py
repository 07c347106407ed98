"""The `convoy` command. Modules here import the rest inside their commands, so that --help is instant."""
