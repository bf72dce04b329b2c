"""Whether a value holds a text whose middle was dropped."""

from collections import deque
from collections.abc import Mapping, Set, ValuesView

from proveout_common.text.truncation import has_gap

_CONTAINERS = (list, tuple, Mapping, Set, ValuesView, deque)


def holds_gap(value: object) -> bool:
    """Whether any text in a value has a gap."""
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
