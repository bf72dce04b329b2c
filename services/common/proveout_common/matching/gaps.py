"""What can still be shown about a text whose middle was dropped."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Set, ValuesView

from proveout_common.matching.findings import TRUNCATED, Finding, failed, passed
from proveout_common.matching.previews import around, preview
from proveout_common.truncation import gap_spans, has_gap

Spans = Callable[[str], Iterable[tuple[int, int]]]

# These let a pattern claim something about text that it does not match.
_LOOKAROUND = re.compile(r"\(\?<?[!=]")

_CONTAINERS = (list, tuple, Mapping, Set, ValuesView, deque)


def find_text(text: str, wanted: str) -> Finding:
    """Whether the text holds another. A gap's marker is not part of the text."""
    position = text.find(wanted)
    if not has_gap(text):
        return failed(preview(text)) if position < 0 else _found(text, position)
    start = 0
    for gap_start, gap_end in [*_gaps(text), (len(text), len(text))]:
        if (position := text.find(wanted, start, gap_start)) >= 0:
            return _found(text, position)
        start = gap_end
    return TRUNCATED


def find_pattern(text: str, pattern: str, spans: Spans) -> Finding:
    """Whether a pattern, whose matches `spans` lists, matches. A match that touches a gap proves nothing."""
    gaps = _gaps(text)
    if gaps and _LOOKAROUND.search(pattern):
        return TRUNCATED
    for start, end in spans(text):
        if not any(start <= gap_end and gap_start <= end for gap_start, gap_end in gaps):
            return _found(text, start)
    return TRUNCATED if gaps else failed(preview(text))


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


def _gaps(text: str) -> list[tuple[int, int]]:
    """Each marker with the line breaks that were put around it."""
    return [(max(start - 1, 0), end + 1) for start, end in gap_spans(text)]


def _found(text: str, position: int) -> Finding:
    return passed(repr(text) if len(text) <= 120 else around(text, position))
