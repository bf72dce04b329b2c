"""Cuts texts short, and marks where the middle of a command's output was dropped.

A cut moves to the edge of a word, since half of a key would no longer be recognised and masked.
The marker is part of the text, so a check still sees it after the text was joined, stripped or lower-cased.
"""

import re
from collections import deque
from collections.abc import Mapping, Set, ValuesView

_MARKER = re.compile(r"\[proveout dropped \d+ bytes here\]", re.IGNORECASE)
_CONTAINERS = (list, tuple, Mapping, Set, ValuesView, deque)

# How far a cut may move to take in the rest of a word.
LONGEST_WORD = 256
_WORD = re.compile(r"[A-Za-z0-9_+/=.~-]*")


def start_of(text: str, length: int) -> str:
    """About text[:length]. A word too long to be taken in is left out, unless it is all that there is."""
    if (rest := _word_length(text[length : length + LONGEST_WORD])) < LONGEST_WORD:
        return text[: length + rest]
    return text[: length - _word_length(text[:length][::-1]) or length]


def end_of(text: str, length: int) -> str:
    """About text[-length:], as `start_of` cuts it."""
    return start_of(text[-length - LONGEST_WORD :][::-1], length)[::-1]


def rest_of_word(text: str) -> int:
    """The length of the word that a text begins with, or 0 if that is too long for a cut to move by."""
    length = _word_length(text)
    return length if length < LONGEST_WORD else 0


def _word_length(text: str) -> int:
    word = _WORD.match(text)
    return word.end() if word else 0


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
