"""What `convoy up` starts and stops."""
