"""A record and an expiry as Vercel's tags, of which a sandbox may have five short ones."""

import base64
from collections.abc import Mapping

from proveout_sandbox.providers.cloud.record import Record, read_record

UNTIL = "proveout-until"

_PIECES = [f"proveout-{number}" for number in range(1, 5)]
_LONGEST_VALUE = 252


def tags_of(record: Record) -> dict[str, str]:
    room = len(_PIECES) * _LONGEST_VALUE * 3 // 4
    text = base64.urlsafe_b64encode(record.text(room).encode()).decode().rstrip("=")
    starts = range(0, len(text), _LONGEST_VALUE)
    return {name: text[start : start + _LONGEST_VALUE] for name, start in zip(_PIECES, starts, strict=False)}


def record_in(tags: Mapping[str, str]) -> Record | None:
    try:
        return read_record(base64.urlsafe_b64decode("".join(tags.get(name, "") for name in _PIECES) + "=="))
    except ValueError:
        return None


def expiry_in(tags: Mapping[str, str]) -> float | None:
    until = tags.get(UNTIL, "")
    return float(until) if until.isdecimal() else None
