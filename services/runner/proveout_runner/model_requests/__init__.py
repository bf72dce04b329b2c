"""The path that each of an attempt's model requests takes. Start at `path.py`."""
