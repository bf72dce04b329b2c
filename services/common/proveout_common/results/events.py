"""The rules that an event keeps, whoever reports it."""

from collections.abc import Sequence

from proveout_common.matching.previews import preview
from proveout_common.matching.vocabulary import CANONICAL_TOOLS, EVENT_TYPES, RESULT_STATUSES, canonical_tool
from proveout_common.model_apis.bodies import json_text
from proveout_common.model_apis.responses import CUT_SHORT
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Event

_TEXT_FIELDS = ("type", "text", "role", "name", "call_id", "status", "canonical")
_NEED_A_NAME = ("action.called", "skill.loaded")
_RESULTS = ("action.result", "subagent.completed")


def event_from_json(fields: object) -> Event:
    """An event from a parsed object with the fields of the SDK's Event. Raises ValueError."""
    if not isinstance(fields, dict):
        raise ValueError(N_("An event is an object, not {value}.").format(value=preview(fields)))
    event = Event(input_json=json_text(fields.get("input")), output_json=json_text(fields.get("output")))
    for name, value in fields.items():
        one_of(name, (*_TEXT_FIELDS, "input", "output"), "A field of an event")
        if name in _TEXT_FIELDS and value is not None:
            if not isinstance(value, str):
                message = N_("An event's {field} must be text, not {given}.")
                raise ValueError(message.format(field=name, given=preview(value)))
            setattr(event, name, value)
    complete_event(event)
    return event


def complete_event(event: Event) -> None:
    """Checks an event's fields and fills in their defaults. Raises ValueError."""
    one_of(event.type, EVENT_TYPES, "An event's type")
    if event.type in _NEED_A_NAME and not event.name:
        raise ValueError(N_("An event of type {kind} needs a name.").format(kind=event.type))
    if event.type == "message":
        event.role = one_of(event.role or "assistant", ("assistant", "user"), "A message's role")
    if event.type in _RESULTS or (event.status and event.type == "action.called"):
        event.status = one_of(event.status or "completed", RESULT_STATUSES, "A result's status")
    if event.canonical:
        one_of(event.canonical, CANONICAL_TOOLS, "A tool's canonical name")
    elif event.name and event.type.startswith("action."):
        event.canonical = canonical_tool(event.name)


def is_cut_short(events: Sequence[Event]) -> bool:
    """Whether they end with a message whose model, by the message's own word, did not finish it."""
    return any((event.type, event.name) == ("error", CUT_SHORT) for event in events[-1:])


def one_of(value: object, choices: Sequence[str], name: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; not {preview(value)}.")
    return value
