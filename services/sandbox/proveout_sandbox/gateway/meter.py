"""Reads a response's body as it passes."""

import re

from proveout_common.model_apis.bodies import decode
from proveout_sandbox.gateway.answers import Answer

# A larger event or body passes unread, and the usage in it is then unknown.
LARGEST_READ = 32 * 1024 * 1024

_EVENT_END = re.compile(rb"\r?\n\r?\n|\r\r")


class BodyMeter:
    """For a response that is one JSON document."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._buffer = bytearray()

    def feed(self, data: bytes) -> bytes:
        """Returns what is to be passed on."""
        if len(self._buffer) <= LARGEST_READ:
            self._buffer += data
        return data

    def end(self) -> bytes:
        if len(self._buffer) > LARGEST_READ:
            self._answer.take_whole({})
        elif isinstance(body := decode(bytes(self._buffer)), dict):
            self._answer.take_whole(body)
        else:
            self._answer.take_whole({"error": f"not JSON: {self._buffer[:200].decode('utf-8', 'replace')}"})
        return b""


class EventMeter:
    """For server-sent events."""

    def __init__(self, answer: Answer, *, hide_usage: bool) -> None:
        """`hide_usage` leaves out the event of usage alone, whose lack of choices breaks unwary clients."""
        self._answer = answer
        self._hide_usage = hide_usage
        self._buffer = bytearray()

    def feed(self, data: bytes) -> bytes:
        buffer, passed = self._buffer, bytearray()
        searched = max(0, len(buffer) - 3)
        buffer += data
        while ending := _EVENT_END.search(buffer, searched):
            passed += self._take(ending.end())
            searched = 0
        if len(buffer) > LARGEST_READ:
            passed += buffer
            buffer.clear()
        return bytes(passed) if self._hide_usage else data

    def end(self) -> bytes:
        rest = self._take(len(self._buffer))
        return rest if self._hide_usage else b""

    def _take(self, length: int) -> bytes:
        raw = bytes(self._buffer[:length])
        del self._buffer[:length]
        data = b"\n".join(line[5:] for line in raw.splitlines() if line.startswith(b"data:"))
        if data.strip() == b"[DONE]":
            self._answer.stopped = self._answer.ended = True
            self._answer.usage_is_final |= bool(self._answer.usage.ListFields())
        elif isinstance(event := decode(data), dict):
            self._answer.take_event(event)
            if event.get("usage") and not event.get("choices") and not event.get("error"):
                return b""
        return raw
