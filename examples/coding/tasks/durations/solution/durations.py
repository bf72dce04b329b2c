"""Durations as people write them in a job's settings: "45s", "10m", "1h30m"."""

import re

UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
PART = r"(\d+) ?([dhms])"


def parse(text):
    """Returns seconds."""
    if not re.fullmatch(f"(?:{PART})+", text):
        raise ValueError(f"not a duration: {text!r}")
    return sum(int(count) * UNITS[unit] for count, unit in re.findall(PART, text))


def render(seconds):
    text = ""
    for unit, size in UNITS.items():
        count, seconds = divmod(seconds, size)
        if count:
            text += f"{count}{unit}"
    return text or "0s"
