"""The marker that stands where the middle of a command's output was dropped.

It is part of the text, so a check still sees it after the text was joined, stripped or lower-cased.
"""

import re
from collections import deque
from collections.abc import Mapping, Set, ValuesView

_MARKER = re.compile(r"\[proveout dropped \d+ bytes here\]", re.IGNORECASE)
_CONTAINERS = (list, tuple, Mapping, Set, ValuesView, deque)


def gap_marker(dropped: int) -> str:
    return f"\n[proveout dropped {dropped} bytes here]\n"


def gap_spans(text: str) -> list[tuple[int, int]]:
    return [match.span() for match in _MARKER.finditer(text)]


def has_gap(text: str) -> bool:
    return _MARKER.search(text) is not None


def holds_gap(value: object) -> bool:
    pending = [value]
    # Holds each container, so that its id is not given to another.
    visited: dict[int, object] = {}
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            if has_gap(item):
                return True
        elif type(item) in (int, float):
            continue
        elif isinstance(item, bytes | bytearray):
            pending.append(item.decode("latin-1"))
        elif isinstance(item, _CONTAINERS) and id(item) not in visited:
            visited[id(item)] = item
            pending.extend(item)
            if isinstance(item, Mapping):
                pending.extend(item.values())
    return False
