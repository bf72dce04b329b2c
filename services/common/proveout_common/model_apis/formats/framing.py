"""Splits a response into JSON as it passes: one document, server-sent events, lines, or AWS's frames."""

import base64
import re
import struct
import zlib

from proveout_common.model_apis.bodies import decode, dig, fields_of
from proveout_common.model_apis.formats.answer import LARGEST_READ, Answer
from proveout_common.text.truncation import LONGEST_WORD, start_of

# It begins with a set of bytes, which `re` finds much faster than an optional one.
_EVENT_END = re.compile(rb"[\r\n](?:(?<=\n)\r?\n|(?<=\r)\r)")
_LINE_END = re.compile(rb"\n")
# A frame's length, that of its headers, and the checksum of those two.
_PRELUDE = struct.Struct(">III")
# The size of a header's value, by its type. The types 6 and 7 give their own.
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class Framing:
    """Reads a response that is one JSON document into an Answer. Its subclasses read streams."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._buffer = bytearray()

    def feed(self, data: bytes) -> bytes:
        """Returns what is to be passed on."""
        if len(self._buffer) <= LARGEST_READ:
            self._buffer += data
        return data

    def end(self) -> bytes:
        answer = self._answer
        if len(self._buffer) > LARGEST_READ:
            answer.has_gap = True
            answer.finish()
        elif isinstance(body := decode(bytes(self._buffer)), dict):
            answer.take_whole(body)
        elif body and isinstance(body, list) and all(isinstance(event, dict) for event in body):
            # Google streams a list, unless it is asked for events.
            for event in body:
                answer.take_event(event)
        else:
            start = start_of(self._buffer[: 200 + LONGEST_WORD].decode("utf-8", "replace"), 200)
            answer.take_whole({"error": f"not JSON: {start}"})
        return b""


class Events(Framing):
    """Server-sent events."""

    _ending = _EVENT_END

    def __init__(self, answer: Answer, *, hide_usage: bool = False) -> None:
        """`hide_usage` leaves out the event of usage alone, whose lack of choices breaks unwary clients."""
        super().__init__(answer)
        self._hide_usage = hide_usage

    def feed(self, data: bytes) -> bytes:
        buffer, passed = self._buffer, bytearray()
        searched = max(0, len(buffer) - 3)
        buffer += data
        while ending := self._ending.search(buffer, searched):
            passed += self._take(ending.end())
            searched = 0
        if len(buffer) > LARGEST_READ:
            self._answer.has_gap = True
            passed += buffer
            buffer.clear()
        return bytes(passed) if self._hide_usage else data

    def end(self) -> bytes:
        rest = self._take(len(self._buffer))
        return rest if self._hide_usage else b""

    def _take(self, length: int) -> bytes:
        raw = bytes(self._buffer[:length])
        del self._buffer[:length]
        data = self._data(raw).strip()
        if data == b"[DONE]":
            self._answer.finish()
        elif data and isinstance(event := decode(data), dict):
            self._answer.take_event(event)
            if event.get("usage") and not event.get("choices") and not event.get("error"):
                return b""
        elif data.startswith(b"{"):
            self._answer.has_gap = True
        return raw

    def _data(self, raw: bytes) -> bytes:
        return b"\n".join([line[5:] for line in raw.splitlines() if line[:5] == b"data:"])


class Lines(Events):
    """A document on each line."""

    _ending = _LINE_END

    def _data(self, raw: bytes) -> bytes:
        return raw


class Frames(Framing):
    """AWS's event stream."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        # After a bad frame, nothing shows where the next begins.
        self._is_lost = False

    def feed(self, data: bytes) -> bytes:
        buffer = self._buffer
        if not self._is_lost:
            buffer += data
        while len(buffer) >= _PRELUDE.size:
            length, headers_length, checksum = _PRELUDE.unpack_from(buffer)
            body_at = _PRELUDE.size + headers_length
            if checksum != zlib.crc32(buffer[:8]) or not body_at + 4 <= length <= LARGEST_READ:
                self._lose()
            elif len(buffer) < length:
                break
            elif zlib.crc32(frame := bytes(buffer[: length - 4])) != int.from_bytes(
                buffer[length - 4 : length]
            ):
                self._lose()
            else:
                del buffer[:length]
                self._take(_text_headers(frame[_PRELUDE.size : body_at]), frame[body_at:])
        return data

    def end(self) -> bytes:
        self._answer.has_gap |= bool(self._buffer)
        return b""

    def _lose(self) -> None:
        self._is_lost = self._answer.has_gap = True
        self._buffer.clear()

    def _take(self, headers: dict[str, str], body: bytes) -> None:
        payload, kind = decode(body), headers.get(":event-type", "")
        if headers.get(":message-type") in ("exception", "error"):
            error = {
                "type": headers.get(":exception-type") or headers.get(":error-code"),
                "message": dig(payload, "message") or headers.get(":error-message"),
            }
            self._answer.take_event({"error": error})
        elif kind == "chunk":
            # InvokeModel wraps the events of the model's own format.
            try:
                self._answer.take_event(fields_of(decode(base64.b64decode(dig(payload, "bytes")))))
            except (TypeError, ValueError):
                self._answer.has_gap = True
        else:
            self._answer.take_event({kind: payload})


def _text_headers(data: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(data) and (type_at := at + 1 + data[at]) < len(data):
        name, kind, at = data[at + 1 : type_at], data[type_at], type_at + 1
        if kind in _VALUE_SIZES:
            at += _VALUE_SIZES[kind]
        else:
            start, at = at + 2, at + 2 + int.from_bytes(data[at : at + 2])
            headers[name.decode("utf-8", "replace")] = data[start:at].decode("utf-8", "replace")
    return headers
