"""Rewrites the text in a proto of any type, or in JSON."""

import json
import re
from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

# Takes the field's name, and its text. A map's keys come with the name "key".
Rewrite = Callable[[str, str], str]

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[-+.\w]++')


def rewrite_text(message: Message, rewrite: Rewrite, concerns: Callable[[Message], bool]) -> None:
    """Rewrites every string in place, leaving out each message of which `concerns` says no."""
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
