"""One run: what drives the pure parts, and does what they decide."""
