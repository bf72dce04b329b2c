"""Short views of values for a check's report. The work is bounded, however large the value."""

from collections.abc import Mapping
from itertools import islice

from proveout_common.text.truncation import LONGEST_WORD, rest_of_word

_WIDTH = 200
_ITEMS = 8
_DEPTH = 3


def excerpt(text: str, start: int, end: int) -> str:
    """About text[start:end], with "…" where text was left out."""
    start, end = max(start, 0), min(end, len(text))
    start -= rest_of_word(text[max(start - LONGEST_WORD, 0) : start][::-1])
    end += rest_of_word(text[end : end + LONGEST_WORD])
    return f"{'…' if start else ''}{text[start:end]}{'…' if end < len(text) else ''}"


def around(text: str, position: int) -> str:
    """The text near a position, in quotes."""
    return repr(excerpt(text, position - 40, position + 80))


def preview(value: object, width: int = _WIDTH) -> str:
    """Like repr, but short."""
    if isinstance(value, str):
        if len(value) <= width:
            return str.__repr__(value)
        return f"{excerpt(value, 0, width)!r} ({len(value):,} characters)"
    return excerpt(_outline(value, _DEPTH), 0, width)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _outline(value: object, depth: int) -> str:
    if isinstance(value, str):
        return repr(excerpt(value, 0, 80))
    if isinstance(value, bytes | bytearray):
        return "b" + ascii(excerpt(value[: 80 + 2 * LONGEST_WORD].decode("latin-1"), 0, 80))
    if isinstance(value, Mapping):
        pairs = islice(value.items(), _ITEMS if depth else 0)
        shown = [f"{_outline(key, 0)}: {_outline(item, depth - 1)}" for key, item in pairs]
        return _bracketed("{}", shown, len(value))
    if isinstance(value, list | tuple | set | frozenset):
        shown = [_outline(item, depth - 1) for item in islice(value, _ITEMS if depth else 0)]
        brackets = "[]" if isinstance(value, list) else "()" if isinstance(value, tuple) else "{}"
        return _bracketed(brackets, shown, len(value))
    try:
        return excerpt(repr(value), 0, _WIDTH).encode("utf-8", "replace").decode()
    except Exception:
        return f"<{type(value).__name__}>"


def _bracketed(brackets: str, shown: list[str], total: int) -> str:
    more = [f"… {total - len(shown):,} more"] if total > len(shown) else []
    return f"{brackets[0]}{', '.join(shown + more)}{brackets[1]}"
