"""Durations as people write them in a job's settings: "45s", "10m", "1h30m"."""

import re

UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse(text):
    """Returns seconds."""
    found = re.match(r"(\d+) ?([dhms])", text)
    if not found:
        raise ValueError(f"not a duration: {text!r}")
    return int(found[1]) * UNITS[found[2]]
