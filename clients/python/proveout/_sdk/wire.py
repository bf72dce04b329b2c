"""Turns the user's values into text that a proto can hold."""

import dataclasses
import enum
import json
import math
import re
from collections.abc import Mapping, Set
from typing import Any

_SURROGATE = re.compile("[\ud800-\udfff]")
_DEEPEST = 200
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def wire_text(text: str) -> str:
    """The same text, with U+FFFD for each lone surrogate."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def shorten(text: str, longest: int) -> str:
    """Cuts a long text, between words where it can, since half of a secret would get past masking."""
    if len(text) <= longest:
        return text
    space = text.rfind(" ", longest - 512, longest)
    kept = text[: space if space > 0 else longest]
    return f"{kept} [proveout dropped {len(text) - len(kept)} characters here]"


def wire_json(value: object) -> str:
    """Valid JSON for any value. NaN and the infinities become null, and what JSON lacks becomes text."""
    try:
        return wire_text(_encode(value))
    except (TypeError, ValueError, RecursionError):
        return wire_text(_encode(_plain(value, ())))


def _plain(value: Any, enclosing: tuple[int, ...]) -> object:
    if isinstance(value, enum.Enum):
        return _plain(value.value, enclosing)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int) and value.bit_length() > 14_000:
        # Python refuses to write this many decimal digits.
        return hex(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, bytes | bytearray):
        return value.decode("utf-8", "replace")
    if id(value) in enclosing or len(enclosing) >= _DEEPEST:
        return "…"
    enclosing = (*enclosing, id(value))
    if isinstance(value, Mapping):
        return {_key(key): _plain(item, enclosing) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, enclosing) for item in value]
    if isinstance(value, Set):
        return sorted((_plain(item, enclosing) for item in value), key=_encode)
    try:
        return _plain(_contents(value), enclosing)
    except Exception:
        return f"<{type(value).__name__}>"


def _key(key: object) -> str:
    plain = _plain(key, ())
    return plain if isinstance(plain, str) else _encode(plain)


def _contents(value: Any) -> object:
    if isinstance(value, type):
        return value.__name__
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    # Pydantic models, NumPy values, and dates and times.
    for method in ("model_dump", "tolist", "isoformat"):
        if callable(getattr(value, method, None)):
            return getattr(value, method)()
    return str(value)
