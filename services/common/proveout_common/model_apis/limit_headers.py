"""What a response's headers say is left of a key's limits, in OpenAI's, Azure's and Anthropic's words."""

import math
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

REQUESTS, TOKENS, INPUT_TOKENS, OUTPUT_TOKENS = "requests", "tokens", "input-tokens", "output-tokens"

_SPELLINGS = ("x-ratelimit-{part}-{unit}", "anthropic-ratelimit-{unit}-{part}")
_NAMES = [
    (unit, *(spelling.format(part=part, unit=unit) for part in ("limit", "remaining", "reset")))
    for spelling in _SPELLINGS
    for unit in (REQUESTS, TOKENS, INPUT_TOKENS, OUTPUT_TOKENS)
]
_SECONDS = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_PART = re.compile(r"(\d{1,12}(?:\.\d{1,12})?)(ms|h|m|s)")


class Stated(NamedTuple):
    """One limit, as a response states it."""

    unit: str
    # None if the server gives only what remains.
    limit: float | None
    remaining: float
    # Seconds from when the server took the request until the limit is whole again, if it says.
    reset: float | None


def stated_limits(headers: Mapping[str, str], age: float) -> list[Stated]:
    """The limits in headers whose names are in lower case. `age` is the time since the request was sent."""
    found = []
    for unit, limit, remaining, reset in _NAMES:
        if remaining in headers and (left := _number(headers[remaining])) is not None:
            whole = _number(headers.get(limit, ""))
            # Azure gives a limit of 0 or -1 where it has none to tell.
            if whole or limit not in headers:
                found.append(Stated(unit, whole, left, _reset(headers.get(reset, ""), age)))
    return found


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None


def _reset(text: str, age: float) -> float | None:
    """Reads "12", "1m30.5s" or a time of day in RFC 3339."""
    if (seconds := _number(text)) is not None:
        return seconds
    if text and not _PART.sub("", text):
        return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
    try:
        moment = datetime.fromisoformat(text)
        return max(0.0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time() + age)
    except (ValueError, OverflowError):
        return None
