"""Changes one value of the JSON in an input. Changes to bytes seldom leave JSON valid."""

import json
import random
from collections.abc import Iterator, Sequence
from typing import Any

_ODD = (None, True, 0, -1, 0.5, 2**63, 10**400, 1e308, "", "\ud800", "\0", "'", [], {}, [[]], [None], [{}])


def with_a_value_changed(data: bytes, words: Sequence[str], chance: random.Random) -> bytes | None:
    """The JSON is what follows the first brace of a line. None if the line that it picks has none."""
    lines = data.split(b"\n")
    if not (candidates := [at for at, line in enumerate(lines) if b"{" in line]):
        return None
    at = chance.choice(candidates)
    start = lines[at].index(b"{")
    try:
        document = json.loads(lines[at][start:])
        holder, key = chance.choice(list(_places(document)))
    except (ValueError, IndexError, RecursionError):
        return None
    value = chance.choice(chance.choice((_ODD, _ODD, words, [[holder[key]], {"a": holder[key]}])))
    match chance.randrange(6):
        case 0:
            del holder[key]
        case 1 if isinstance(holder, dict):
            holder[chance.choice(words)] = value
        case _:
            holder[key] = value
    lines[at] = lines[at][:start] + json.dumps(document).encode()
    return b"\n".join(lines)


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
