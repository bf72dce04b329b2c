"""What happened in a turn, as agents report it and evals read it."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from proveout._sdk.check_arguments import one_of
from proveout._sdk.wire import wire_json, wire_text
from proveout_common.matching.previews import preview
from proveout_common.matching.vocabulary import EVENT_TYPES
from proveout_common.results.events import complete_event
from proveout_protos import model_pb2


@dataclasses.dataclass(frozen=True, slots=True)
class Event:
    """Something that happened in a turn, as in `Event("action.called", name="search", input={"q": "x"})`."""

    type: str
    """message, thinking, action.called, action.result, skill.loaded, subagent.called, subagent.completed,
    input.requested, context.injected, compaction or error."""
    _: dataclasses.KW_ONLY
    text: str = ""
    role: str = ""
    """For a message: "assistant", which is the default, or "user"."""
    name: str = ""
    """The tool's, skill's or subagent's own name."""
    call_id: str = ""
    """Joins a result to its call, or an answer to its request. Without it, they are joined in order."""
    input: Any = None
    output: Any = None
    status: str = ""
    """For a result: "completed", which is the default, "failed", "rejected" or "unknown".
    A call whose result is not an event of its own may have one too."""
    canonical: str = ""
    """What kind of tool was called, such as "shell". By default it is told from the name."""


_FIELDS = tuple(field.name for field in dataclasses.fields(Event))
_TEXT_FIELDS = ("text", "role", "name", "call_id", "status", "canonical")


def to_proto(event: Event | Mapping[str, Any]) -> model_pb2.Event:
    """Validates an event, and fills in its defaults."""
    if not isinstance(event, Event):
        event = _from_mapping(event)
    message = model_pb2.Event(type=one_of(event.type, EVENT_TYPES, "An event's type"))
    for field in _TEXT_FIELDS:
        value = getattr(event, field)
        if not isinstance(value, str | None):
            raise TypeError(f"An event's {field} must be text, not {preview(value)}.")
        if value:
            setattr(message, field, wire_text(value))
    if event.input is not None:
        message.input_json = wire_json(event.input)
    if event.output is not None:
        message.output_json = wire_json(event.output)
    complete_event(message)
    return message


def from_proto(message: model_pb2.Event) -> Event:
    return Event(
        message.type,
        input=json.loads(message.input_json) if message.input_json else None,
        output=json.loads(message.output_json) if message.output_json else None,
        **{field: getattr(message, field) for field in _TEXT_FIELDS},
    )


def _from_mapping(fields: object) -> Event:
    if not isinstance(fields, Mapping):
        raise TypeError(f"An event is a proveout.Event or a mapping, not {preview(fields)}.")
    for key in fields:
        one_of(key, _FIELDS, "A field of an event")
    if "type" not in fields:
        raise ValueError(f"The event {preview(fields)} has no type.")
    return Event(**fields)
