"""The marker that stands where the middle of a command's output was dropped.

It is part of the text, so a check still sees it after the text was joined, stripped or lower-cased.
"""

import re

_MARKER = re.compile(r"\[proveout dropped \d+ bytes here\]", re.IGNORECASE)


def gap_marker(dropped: int) -> str:
    return f"\n[proveout dropped {dropped} bytes here]\n"


def gap_spans(text: str) -> list[tuple[int, int]]:
    return [match.span() for match in _MARKER.finditer(text)]


def has_gap(text: str) -> bool:
    return _MARKER.search(text) is not None
