"""What a Convoy process computes. Knows tensors and files only."""
