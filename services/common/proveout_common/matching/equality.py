"""Equality that says where two values first differ."""

from collections.abc import Mapping
from typing import Any

from proveout_common.matching.findings import TRUNCATED, Finding, failed, passed
from proveout_common.matching.gaps import holds_gap
from proveout_common.matching.previews import around, counted, preview

_SHORT = 60


def compare(seen: object, expected: object) -> Finding:
    """Equality as in JSON: a tuple equals a list, 1 equals 1.0, and True does not equal 1."""
    if holds_gap(seen) or holds_gap(expected):
        return TRUNCATED
    difference = _difference(seen, expected, "")
    return passed(preview(seen)) if difference is None else failed(difference)


def _difference(seen: Any, expected: Any, path: str) -> str | None:
    if isinstance(seen, Mapping) and isinstance(expected, Mapping):
        return _mapping_difference(seen, expected, path)
    if isinstance(seen, list | tuple) and isinstance(expected, list | tuple):
        for index, (left, right) in enumerate(zip(seen, expected, strict=False)):
            if difference := _difference(left, right, f"{path}[{index}]"):
                return difference
        if len(seen) == len(expected):
            return None
        return _at(path, f"{counted(len(seen), 'item')} instead of {len(expected):,}: {preview(seen)}")
    if not _mixes_bool_and_number(seen, expected) and seen == expected:
        return None
    if isinstance(seen, str) and isinstance(expected, str) and max(len(seen), len(expected)) > _SHORT:
        return _at(path, _text_difference(seen, expected))
    if path:
        return _at(path, f"{preview(seen)} instead of {preview(expected)}")
    if type(seen) is not type(expected):
        return f"{preview(seen)} ({type(seen).__name__}, not {type(expected).__name__})"
    return preview(seen)


def _mixes_bool_and_number(seen: object, expected: object) -> bool:
    numbers = isinstance(seen, int | float) and isinstance(expected, int | float)
    return numbers and isinstance(seen, bool) != isinstance(expected, bool)


def _mapping_difference(seen: Mapping[Any, Any], expected: Mapping[Any, Any], path: str) -> str | None:
    for key, item in expected.items():
        if key not in seen:
            return _at(path, f"the key {preview(key)} is missing from {preview(seen)}")
        if difference := _difference(seen[key], item, f"{path}[{preview(key, _SHORT)}]"):
            return difference
    for key in seen:
        if key not in expected:
            return _at(path, f"the key {preview(key)} is not expected")
    return None


def _text_difference(seen: str, expected: str) -> str:
    # Halving keeps the comparisons in C.
    low, high = 0, min(len(seen), len(expected))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if seen[low:middle] == expected[low:middle] else (low, middle - 1)
    line, column = seen.count("\n", 0, low) + 1, low - seen.rfind("\n", 0, low)
    return f"line {line}, column {column} differs: {around(seen, low)} instead of {around(expected, low)}"


def _at(path: str, difference: str) -> str:
    return f"at {path}: {difference}" if path else difference
