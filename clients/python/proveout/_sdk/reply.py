"""What an agent gives back for one message: a `Reply`, with its `Usage` and each `Event` of the turn."""

import dataclasses
import json
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

from proveout._sdk.matchers import refuse_awaitable
from proveout._sdk.wire import wire_json, wire_text
from proveout_common.matching.previews import preview
from proveout_common.matching.vocabulary import EVENT_TYPES
from proveout_common.results.events import complete_event, one_of
from proveout_common.text.i18n import N_
from proveout_protos import model_pb2

Status = Literal["completed", "failed", "waiting"]

BUCKETS = ("input", "cache_read", "cache_write", "output", "reasoning", "requests")
_MOST_TOKENS = 2**53


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Counts of tokens and of requests. None means unknown. The first four buckets do not overlap.

    Args:
        input: Input that was neither read from a cache nor written to one.
        reasoning: The part of `output` that was reasoning.
        requests: How many model requests were answered.
    """

    input: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    output: int | None = None
    reasoning: int | None = None
    requests: int | None = None

    def __post_init__(self) -> None:
        for bucket in BUCKETS:
            if (tokens := getattr(self, bucket)) is not None:
                object.__setattr__(self, bucket, _count(bucket, tokens))

    def __add__(self, other: "Usage") -> "Usage":
        if not isinstance(other, Usage):
            return NotImplemented
        pairs = {bucket: (getattr(self, bucket), getattr(other, bucket)) for bucket in BUCKETS}
        return Usage(
            **{name: (a or 0) + (b or 0) for name, (a, b) in pairs.items() if (a, b) != (None, None)}
        )


@dataclass
class Reply:
    """An agent's answer, with what it did and spent.

    Args:
        data: A structured answer: anything that can be written as JSON, or a dataclass or pydantic model.
        events: All that happened in the turn. With None, they are read from its model requests.
            [] means no tools.
        cost: In US dollars. With None, it is worked out from `usage` and the price table.
        status: By default "waiting" if an event is `input.requested`, and else "completed".
        model: The model that answered, where it is not the experiment's.
    """

    text: str = ""
    _: KW_ONLY
    data: Any = None
    events: "Sequence[Event | Mapping[str, Any]] | None" = None
    usage: Usage | None = None
    cost: float | None = None
    status: Status | None = None
    model: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            message = N_("A Reply's text is a str, not {given}. Pass other values as data=.")
            raise TypeError(message.format(given=type(self.text).__name__))
        if self.status not in (None, "completed", "failed", "waiting"):
            message = N_('A Reply\'s status is "completed", "failed" or "waiting", not {given}.')
            raise ValueError(message.format(given=repr(self.status)))
        if not isinstance(self.model, str | None):
            message = N_("A Reply's model is a str, not {given}.")
            raise TypeError(message.format(given=type(self.model).__name__))
        if self.events is not None:
            if isinstance(self.events, str | Mapping) or not isinstance(self.events, Iterable):
                raise TypeError(f"events is a list of events, not {type(self.events).__name__}.")
            self.events = list(self.events)
        if not isinstance(self.usage, Usage | None):
            raise TypeError(f"usage is a proveout.Usage(input=, output=), not {type(self.usage).__name__}.")
        if self.cost is not None:
            self.cost = _dollars(self.cost)


def _count(bucket: str, tokens: Any) -> int:
    try:
        count = int(tokens) if isinstance(tokens, float) and tokens.is_integer() else operator.index(tokens)
    except TypeError:
        message = N_("Usage's {field} is a whole number of tokens, not {given}.")
        raise TypeError(message.format(field=bucket, given=preview(tokens, 80))) from None
    if not 0 <= count <= _MOST_TOKENS:
        message = N_("Usage's {field} is from 0 to {limit} tokens, not {given}.")
        raise ValueError(message.format(field=bucket, limit=f"{_MOST_TOKENS:,}", given=count))
    return count


def _dollars(cost: Any) -> float:
    if isinstance(cost, bool) or not hasattr(cost, "__float__"):
        raise TypeError(f"cost is a number of US dollars, not {preview(cost, 80)}.")
    if not 0 <= float(cost) < math.inf:
        message = N_("cost is a number of US dollars, 0 or more, not {given}. Use None if it is unknown.")
        raise ValueError(message.format(given=repr(cost)))
    return float(cost)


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
            problem = N_("An event's {field} must be text, not {given}.")
            raise TypeError(problem.format(field=field, given=preview(value)))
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
        message = N_("An event is a proveout.Event or a mapping, not {given}.")
        raise TypeError(message.format(given=preview(fields)))
    for key in fields:
        one_of(key, _FIELDS, "A field of an event")
    if "type" not in fields:
        raise ValueError(N_("The event {event} has no type.").format(event=preview(fields)))
    return Event(**fields)


def events_from_messages(
    messages: Iterable[object], *, failed: Callable[[str], object] | None = None
) -> list[Event]:
    """Turns a list of messages into events, for `Reply(events=...)`.

    A message or a part of one that is not understood raises ValueError, since it could be a tool call.

    Args:
        messages: Messages of OpenAI, Anthropic, Gemini, Bedrock, LangChain, Pydantic AI or the OpenAI Agents
            SDK, as mappings or as the libraries' objects. Arguments that are not valid JSON stay text.
        failed: Says from a tool's result, as text, whether the call failed:
            `failed=lambda result: result.startswith("Error")`. Without it, a result that does not say so
            itself has the status "unknown".
    """
    from proveout_common.model_apis.message_lists import read_messages

    one = isinstance(messages, str | bytes | Mapping) or hasattr(messages, "model_dump")
    if one or not isinstance(messages, Iterable):
        raise TypeError(f"events_from_messages() takes a list of messages, not {preview(messages)}.")
    events = [Event(**fields) for fields in read_messages(messages)]
    if failed is None:
        return events
    return [_decided(event, failed) if event.type == "action.result" else event for event in events]


def _decided(result: Event, failed: Callable[[str], object]) -> Event:
    if result.status not in ("completed", "unknown"):
        return result
    output = "" if result.output is None else result.output
    has_failed = failed(output if isinstance(output, str) else wire_json(output))
    refuse_awaitable(has_failed, "What failed= returned")
    return replace(result, status="failed" if has_failed else "completed")
