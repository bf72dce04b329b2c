"""Reads JSON that a server sent, which may have any shape."""

import json
from typing import Any


def decode(body: bytes) -> Any:
    """The JSON in a response, or None."""
    try:
        return json.loads(body.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return None


def dig(value: Any, *steps: str | int) -> Any:
    """What lies at a path in JSON of any shape, or None."""
    for step in steps:
        try:
            value = value[step]
        except (LookupError, TypeError):
            return None
    return value


def token_count(value: Any, *steps: str) -> int | None:
    count = dig(value, *steps)
    return int(count) if type(count) in (int, float) and 0 <= count < 2**48 else None
