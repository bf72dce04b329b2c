"""Equality that says where two values first differ."""

from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

from proveout_common.matching.findings import TRUNCATED, Finding, failed, passed
from proveout_common.matching.previews import around, counted, preview
from proveout_common.matching.schemas import read_json
from proveout_common.matching.texts import normal, normal_keys, normal_value
from proveout_common.text.truncation import holds_gap

_SHORT = 60
_SCALARS = frozenset((int, float, bool, type(None)))


class _Difference(NamedTuple):
    # The keys and indexes that lead to it, innermost first.
    path: list[object]
    seen: object
    expected: object


def compare(seen: object, expected: object) -> Finding:
    """Equality as in JSON: a tuple equals a list, 1 equals 1.0, and True does not equal 1."""
    if holds_gap(seen) or holds_gap(expected):
        return TRUNCATED
    difference = _first_difference(seen, expected)
    if difference is None:
        return passed(preview(seen))
    path = "".join(f"[{preview(step, _SHORT)}]" for step in reversed(difference.path))
    words = _describe(difference.seen, difference.expected, is_nested=bool(path))
    return failed(f"at {path}: {words}" if path else words)


def compare_text(text: str, expected: object) -> Finding:
    """Compares a reply that has no data. Its text is read as JSON, unless text is expected."""
    if isinstance(expected, str) or holds_gap(text):
        return compare(text, expected)
    try:
        value = read_json(text)
    except ValueError:
        return failed(f"no data, and text that is not JSON: {preview(text)}")
    return compare(value, expected)


def is_equal(seen: object, expected: object) -> bool:
    return _first_difference(seen, expected) is None


def _first_difference(seen: Any, expected: Any) -> _Difference | None:
    pairs: Iterable[tuple[object, tuple[object, object]]] = ()
    if isinstance(seen, str) and isinstance(expected, str):
        seen, expected = normal(seen), normal(expected)
        is_alike = seen == expected
    elif type(seen) is type(expected) and type(seen) in _SCALARS:
        is_alike = seen == expected
    elif isinstance(seen, list | tuple) and isinstance(expected, list | tuple):
        is_alike = len(seen) == len(expected)
        pairs = enumerate(zip(seen, expected, strict=False))
    elif isinstance(seen, Mapping) and isinstance(expected, Mapping):
        seen, expected = normal_keys(seen), normal_keys(expected)
        is_alike = seen.keys() == expected.keys()
        pairs = ((key, (seen[key], item)) for key, item in expected.items() if key in seen)
    elif isinstance(seen, Set) and isinstance(expected, Set):
        is_alike = seen == expected or set(map(normal_value, seen)) == set(map(normal_value, expected))
    else:
        is_alike = not _mixes_bool_and_number(seen, expected) and seen == expected
    for step, (left, right) in pairs:
        if difference := _first_difference(left, right):
            difference.path.append(step)
            return difference
    return None if is_alike else _Difference([], seen, expected)


def _describe(seen: Any, expected: Any, *, is_nested: bool) -> str:
    if isinstance(seen, Mapping) and isinstance(expected, Mapping):
        for key in expected:
            if key not in seen:
                return f"the key {preview(key)} is missing from {preview(seen)}"
        return f"the key {preview(next(key for key in seen if key not in expected))} is not expected"
    if isinstance(seen, list | tuple) and isinstance(expected, list | tuple):
        return f"{counted(len(seen), 'item')} instead of {len(expected):,}: {preview(seen)}"
    if isinstance(seen, str) and isinstance(expected, str) and max(len(seen), len(expected)) > _SHORT:
        return _text_difference(seen, expected)
    if is_nested:
        return f"{preview(seen)} instead of {preview(expected)}"
    if type(seen) is not type(expected):
        return f"{preview(seen)} ({type(seen).__name__}, not {type(expected).__name__})"
    return preview(seen)


def _mixes_bool_and_number(seen: object, expected: object) -> bool:
    numbers = isinstance(seen, int | float) and isinstance(expected, int | float)
    return numbers and isinstance(seen, bool) != isinstance(expected, bool)


def _text_difference(seen: str, expected: str) -> str:
    # Halving keeps the comparisons in C.
    low, high = 0, min(len(seen), len(expected))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if seen[low:middle] == expected[low:middle] else (low, middle - 1)
    line, column = seen.count("\n", 0, low) + 1, low - seen.rfind("\n", 0, low)
    return f"line {line}, column {column} differs: {around(seen, low)} instead of {around(expected, low)}"
