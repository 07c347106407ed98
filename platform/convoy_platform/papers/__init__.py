"""The published figures, and results set beside them."""
