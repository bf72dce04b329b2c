"""Runs the user's functions when the runner calls for them, and reports how each ended."""
