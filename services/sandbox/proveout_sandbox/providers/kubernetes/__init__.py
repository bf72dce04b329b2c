"""Sandboxes that are Pods."""
