"""Rewrites the text in a proto of any type, or in JSON, and so cuts values that are too long to store."""

import functools
import json
import re
from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from proveout_common.text.templates import rewrite_template
from proveout_common.text.truncation import gap_marker
from proveout_protos.model_pb2 import Template

LONGEST_VALUE = 256 * 1024

_MARKER_ROOM = 128
_SHORTEST_CUT = 4096

# Takes the field's name, and its text. A map's keys come with the name "key".
Rewrite = Callable[[str, str], str]

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[-+.\w]++')


def rewrite_text(message: Message, rewrite: Rewrite, concerns: Callable[[Message], bool]) -> None:
    """Rewrites every string in place, leaving out each message of which `concerns` says no."""
    # `concerns` is not asked of a template, whose secret may show only once it is filled in.
    if isinstance(message, Template):
        rewrite_template(message, lambda text: rewrite("message", text))
        return
    if not concerns(message):
        return
    for field, value in message.ListFields():
        inner: Any = field.message_type
        if inner is not None and inner.GetOptions().map_entry:
            _rewrite_map(field.name, value, rewrite, concerns)
        elif inner is not None:
            for item in (value,) if isinstance(value, Message) else value:
                rewrite_text(item, rewrite, concerns)
        elif isinstance(value, str):
            if (new := rewrite(field.name, value)) != value:
                setattr(message, field.name, new)
        elif field.type == field.TYPE_STRING:
            value[:] = [rewrite(field.name, item) for item in value]


def _rewrite_map(name: str, entries: Any, rewrite: Rewrite, concerns: Callable[[Message], bool]) -> None:
    for key in list(entries):
        if isinstance(entries[key], Message):
            rewrite_text(entries[key], rewrite, concerns)
        elif isinstance(entries[key], str):
            entries[key] = rewrite(name, entries[key])
        if isinstance(key, str) and (new := rewrite("key", key)) != key:
            while new in entries:
                new += "'"
            if isinstance(entries[key], Message):
                entries[new].CopyFrom(entries[key])
            else:
                entries[new] = entries[key]
            del entries[key]


def rewrite_json(text: str, rewrite: Callable[[str], str]) -> str:
    """Rewrites each string, key and number, however deep. A number that changes becomes a string."""

    def token(match: re.Match[str]) -> str:
        try:
            old = json.loads(match[0], strict=False) if match[0].startswith('"') else match[0]
        except ValueError:
            return rewrite(match[0])
        new = rewrite(old)
        return match[0] if new == old else json_string(new)

    return _JSON_TOKEN.sub(token, text)


def json_string(text: str) -> str:
    """A lone surrogate is written as its escape, since the wire takes only UTF-8."""
    return json.dumps(text, ensure_ascii=False).encode("utf-8", "backslashreplace").decode()


def cut_long_values(m: Message) -> None:
    """Leaves no text in the message longer than 256 KiB. JSON stays JSON of the same type."""
    rewrite_text(m, _cut_field, lambda part: part.ByteSize() > LONGEST_VALUE)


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
            if _fits(shorter := rewrite_json(text, functools.partial(_cut, limit=limit)), LONGEST_VALUE):
                return shorter
    before, after = {"{": ('{"cut": ', "}"), "[": ("[", "]")}.get(text.lstrip()[:1], ("", ""))
    limit = LONGEST_VALUE
    while not _fits(shorter := before + json_string(_cut(text, limit)) + after, LONGEST_VALUE):
        limit = limit * 3 // 4
    return shorter
