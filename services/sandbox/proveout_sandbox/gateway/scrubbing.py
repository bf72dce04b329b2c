"""Keeps the key out of what an upstream sends back."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote

_MASK = b"[masked]"
# A shorter key is a placeholder, such as "ollama", and may be a word of the model's own.
_SHORTEST_IN_ERRORS = 8
_SHORTEST_IN_ANSWERS = 16
_DROPPED_HEADERS = re.compile(
    rb"connection|keep-alive|transfer-encoding|trailer|upgrade|proxy-.*|content-(?:length|encoding|location)"
    rb"|set-cookie|location|alt-svc|authorization|(?:x-)?api-key"
)


class Scrubber:
    """Replaces the key in a stream of bytes, wherever the stream is split."""

    def __init__(self, key: str, *, is_answer: bool = False) -> None:
        in_json = json.dumps(key)[1:-1]
        spellings = {key, in_json, in_json.replace("/", "\\/"), quote(key, safe="")}
        is_secret = len(key) >= (_SHORTEST_IN_ANSWERS if is_answer else _SHORTEST_IN_ERRORS)
        self._spellings = sorted(map(str.encode, spellings), key=len, reverse=True) if is_secret else []
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            data = data.replace(spelling, _MASK)
        return data

    def feed(self, data: bytes) -> bytes:
        """Holds back only an end that the key begins with."""
        data = self.whole(self._held + data)
        cut = min((_start_of_prefix(data, spelling) for spelling in self._spellings), default=len(data))
        self._held = data[cut:]
        return data[:cut]

    def end(self) -> bytes:
        held, self._held = self._held, b""
        return held

    def headers(self, headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
        """Those that a sandbox may see, for a body that is sent decoded and framed anew."""
        return [
            (name, self.whole(value))
            for name, value in headers
            if not _DROPPED_HEADERS.fullmatch(name.lower())
            and not any(spelling.lower() in name.lower() for spelling in self._spellings)
        ]


def _start_of_prefix(data: bytes, spelling: bytes) -> int:
    at = data.find(spelling[0], max(0, len(data) - len(spelling) + 1))
    while at >= 0 and not spelling.startswith(data[at:]):
        at = data.find(spelling[0], at + 1)
    return at if at >= 0 else len(data)
