"""Sandboxes that are containers on a Docker engine, here or elsewhere."""
