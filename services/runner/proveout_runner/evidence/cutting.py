"""Cuts long values down to the size at which they are stored."""

from google.protobuf.message import Message

from proveout_common.text.truncation import gap_marker
from proveout_runner.evidence.rewriting import json_string, rewrite_json, rewrite_text

LONGEST_VALUE = 256 * 1024

_MARKER_ROOM = 128
_SHORTEST_CUT = 4096


def cut_long_values(m: Message) -> None:
    """Leaves no text in the message longer than 256 KiB. JSON stays JSON of the same type."""
    rewrite_text(m, _cut_field, _is_large)


def _is_large(message: Message) -> bool:
    return message.ByteSize() > LONGEST_VALUE


def _cut_field(name: str, text: str) -> str:
    if _fits(text, LONGEST_VALUE):
        return text
    return _cut_json(text) if name.endswith("_json") else _cut(text, LONGEST_VALUE)


def _fits(text: str, limit: int) -> bool:
    return len(text) <= limit // 4 or (
        len(text) <= limit and len(text.encode("utf-8", "surrogatepass")) <= limit
    )


def _cut(text: str, limit: int) -> str:
    if _fits(text, limit):
        return text
    data = text.encode("utf-8", "surrogatepass")
    half = (limit - _MARKER_ROOM) // 2
    head, tail = data[:half].decode("utf-8", "ignore"), data[-half:].decode("utf-8", "ignore")
    dropped = len(data) - len(head.encode()) - len(tail.encode())
    return f"{head}{gap_marker(dropped)}[the whole value was {len(data)} bytes]\n{tail}"


def _cut_json(text: str) -> str:
    """Keeps the structure if cutting its long strings is enough. If not, one string holds head and tail."""
    if text.count(",") < LONGEST_VALUE // 8:
        for limit in (LONGEST_VALUE * 7 // 8, LONGEST_VALUE // 4, LONGEST_VALUE // 16, _SHORTEST_CUT):
            if _fits(shorter := _cut_strings(text, limit), LONGEST_VALUE):
                return shorter
    before, after = {"{": ('{"cut": ', "}"), "[": ("[", "]")}.get(text.lstrip()[:1], ("", ""))
    limit = LONGEST_VALUE
    while not _fits(shorter := before + json_string(_cut(text, limit)) + after, LONGEST_VALUE):
        limit = limit * 3 // 4
    return shorter


def _cut_strings(text: str, limit: int) -> str:
    return rewrite_json(text, lambda string: _cut(string, limit))
