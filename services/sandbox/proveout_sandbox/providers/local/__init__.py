"""Sandboxes on the broker's own host."""
