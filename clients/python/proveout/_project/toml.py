"""TOML, within a limit that tomllib lacks."""

import re
from typing import Any

_MOST_PARTS = 32
_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = rf"(?:^[ \t]*+\[{{0,2}}|[{{,])(?:{_PART}\.){{{_MOST_PARTS}}}{_PART}"


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError or RecursionError, as tomllib does."""
    import tomllib

    # tomllib's time and memory grow with the square of a key's parts.
    if text.count(".") >= _MOST_PARTS and (found := re.search(_LONG_KEY, text, re.MULTILINE)):
        line = text.count("\n", 0, found.start()) + 1
        raise ValueError(f"A key has more than the limit of {_MOST_PARTS} parts (at line {line}, column 1)")
    return tomllib.loads(text)
