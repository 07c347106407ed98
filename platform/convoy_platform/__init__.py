"""What runs where, and the record of it."""
