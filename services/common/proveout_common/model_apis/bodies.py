"""Reads JSON that a server sent, which may have any shape."""

import codecs
import json
import math
import re
from typing import Any

from proveout_common.text.i18n import N_

# An escaped surrogate that may lack its partner. Pairs are common, and mending a text is slow.
_SURROGATE = re.compile(
    r"\\u[dD](?:[89abAB]..(?!\\u[dD][c-fC-F])|[c-fC-F](?<![^\\]\\u[dD][89abAB]..\\u[dD].))"
)


def parse(text: str) -> Any:
    """Parses JSON, or raises ValueError.

    So that protos can hold the value, a lone surrogate becomes U+FFFD, and NaN null.
    """
    try:
        value = _DECODER.decode(text)
        if _SURROGATE.search(text):
            wide = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
            value = _DECODER.decode(wide.decode("utf-16", "replace"))
    except RecursionError:
        raise ValueError(N_("It is nested too deeply.")) from None
    return value


def decode(body: bytes) -> Any:
    """The JSON in a response, or None."""
    try:
        return parse(body.removeprefix(codecs.BOM_UTF8).decode("utf-8", "replace"))
    except ValueError:
        return None


def json_text(value: Any) -> str:
    """A value that was parsed here as compact JSON, for a field that ends in _json."""
    try:
        return "" if value is None else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        return '"…"'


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


def short_text(value: Any) -> str:
    """A name or an id, or "" if the value is no text."""
    return value[:200].encode("utf-8", "replace").decode() if isinstance(value, str) else ""


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def fields_of(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def part_of(whole: dict[str, Any], key: str) -> dict[str, Any]:
    """The object at a key, which is made if it is not there."""
    part = whole[key] = fields_of(whole.get(key))
    return part


def _finite(number: str) -> float | None:
    return value if math.isfinite(value := float(number)) else None


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
