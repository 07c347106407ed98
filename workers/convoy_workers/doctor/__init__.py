"""Checks that a training job would go well on these very ranks. Every rank takes part in each, and all agree."""
