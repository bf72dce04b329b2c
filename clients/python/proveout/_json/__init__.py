"""The objects of `--json`, which `Client`, exports and reporters get too.

What is unknown is None, and no number is NaN or infinite.
"""
