"""What a coding agent did in one turn, gathered from the records that it writes. No I/O happens here."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from proveout_common.matching.vocabulary import EVENT_TYPES, canonical_tool
from proveout_common.model_apis.bodies import parse
from proveout_common.text.truncation import LONGEST_WORD, start_of
from proveout_protos.model_pb2 import Event, Reply, Usage
from proveout_runner.evidence.cost import add_usage

LONGEST_RECORD = 32 * 1024 * 1024
MOST_EVENT_BYTES = 64 * 1024 * 1024
MOST_EVENTS = 100_000
_KEPT_OF_A_LINE = 2000


class ModelCall(NamedTuple):
    """A tool call as the model made it, seen by the gateway."""

    id: str
    name: str
    input: Any


class Transcript(ABC):
    """One turn's events, reply and usage. A subclass reads one agent's records into them."""

    def __init__(self, earlier: Self | None = None) -> None:
        """`earlier` is the transcript of the session's last turn."""
        self.events: list[Event] = []
        # The reply: by default, the last thing that it said.
        self.text = ""
        self.usage = Usage()
        # Only a figure that the agent knows. It is used where the price table lacks a model.
        self.cost: float | None = None
        # The agent's id for the session, with which the next turn resumes it.
        self.session: str = earlier.session if earlier else ""
        # Why the turn broke off, and the model API's status if that was the cause. The attempt is errored.
        self.error = ""
        self.http_status: int | None = None
        # The agent stopped by its own choice or limit, with the task not done. The turn's status is "failed".
        self.gave_up = False
        # The MCP servers that it goes on without, each with its word for why.
        self.missing_servers: dict[str, str] = {}
        self._names: dict[str, str] = {}

    @abstractmethod
    def read(self, record: Any) -> None:
        """Takes one JSON value. Raises if it is unknown or malformed: that is noted, and reading goes on."""

    def wants_session(self, calls: Sequence[ModelCall]) -> bool:
        """Whether the records left out something about these calls that the session's own files have."""
        return False

    def read_session(self, data: bytes) -> None:
        """Takes the content of each of the session's files, if `wants_session` asked for them."""
        raise NotImplementedError

    def reconcile(self, calls: Sequence[ModelCall], *, whole: bool) -> None:
        """Completes the events, last of all, from the tool calls that the gateway saw the model make.

        `whole` is false if records may be missing.
        """
        if not whole:
            self.events += (call_event(*call) for call in calls if call.id not in self._names)

    def forget_calls(self) -> None:
        """Drops what is kept of each call, so that it does not grow while events are being dropped."""
        self._names.clear()

    def reply(self) -> Reply:
        usage = self.usage if self.usage.ListFields() else None
        cost = self.cost if self.cost is not None and 0 <= self.cost < 1e15 else None
        return Reply(text=_valid(self.text), events=self.events, reports_events=True, usage=usage, cost=cost)

    def say(self, text: str | None) -> None:
        if text:
            self.add("message", role="assistant", text=text)
            self.text = text

    def call(self, call_id: str, name: str, input: Any) -> None:
        self.events.append(call_event(call_id, name, input))
        self._names[call_id] = name

    def result(self, call_id: str, output: Any, *, failed: bool = False) -> None:
        status = "failed" if failed else "completed"
        self.add(
            "action.result", call_id=call_id, name=self._names.get(call_id, ""), output=output, status=status
        )

    def add(self, type: str, **fields: Any) -> None:
        """Adds any event, with the fields of `proveout.Event`."""
        self.events.append(event(type, **fields))

    def count(self, **tokens: int | None) -> None:
        """Adds to the buckets input, cache_read, cache_write, output and reasoning. None is unknown."""
        add_usage(self.usage, Usage(**tokens))

    def count_chat_usage(self, usage: Mapping[str, Any]) -> None:
        """Adds one Chat Completions response's usage, whose prompt tokens include the cached ones."""
        details = usage.get("prompt_tokens_details") or {}
        read, written = details.get("cached_tokens"), details.get("cache_write_tokens")
        self.count(
            input=max(0, usage["prompt_tokens"] - (read or 0) - (written or 0)),
            cache_read=read,
            cache_write=written,
            output=usage["completion_tokens"],
            reasoning=(usage.get("completion_tokens_details") or {}).get("reasoning_tokens"),
        )


class Reader:
    """Feeds an agent's output to its transcript, record by record, within bounds on memory.

    Nothing in the output is fatal: `on_unread` gets the start of each line that was not understood.
    """

    def __init__(self, transcript: Transcript, on_unread: Callable[[str], None]) -> None:
        self.understood = 0
        self.unread = 0
        # Events were dropped, so those that are left are no whole account.
        self.overflowed = False
        self._transcript = transcript
        self._on_unread = on_unread
        self._line = bytearray()
        self._skipping = False
        self._event_bytes = 0

    def feed(self, data: bytes) -> None:
        *ended, rest = data.split(b"\n")
        for piece in ended:
            self._extend(piece)
            self.end_line()
        self._extend(rest)

    def end_line(self) -> None:
        line, self._line, self._skipping = self._line, bytearray(), False
        self.take(line)

    def take(self, record: bytes | bytearray) -> None:
        if not record or record.isspace():
            return
        events = self._transcript.events
        known = len(events)
        try:
            self._transcript.read(parse(record.decode("utf-8", "replace")))
            self.understood += 1
        except Exception:
            self._note(record)
        self._event_bytes += sum(event.ByteSize() for event in events[known:])
        if self._event_bytes > MOST_EVENT_BYTES or len(events) > MOST_EVENTS:
            # Reading goes on, for the reply and the session's id.
            del events[known:]
            self._transcript.forget_calls()
            self.overflowed = True

    def _extend(self, piece: bytes) -> None:
        if self._skipping:
            return
        self._line += piece
        if len(self._line) > LONGEST_RECORD:
            self._note(self._line)
            self._line, self._skipping = bytearray(), True

    def _note(self, line: bytes | bytearray) -> None:
        self.unread += 1
        more = "…" if len(line) > _KEPT_OF_A_LINE else ""
        text = line[: _KEPT_OF_A_LINE + LONGEST_WORD].decode("utf-8", "replace")
        self._on_unread(start_of(text, _KEPT_OF_A_LINE) + more)


def event(type: str, *, input: Any = None, output: Any = None, **texts: str) -> Event:
    if type not in EVENT_TYPES:
        raise ValueError(f"{type!r} is no type of event")
    made = Event(type=type, input_json=_json(input), output_json=_json(output))
    for name, text in texts.items():
        setattr(made, name, _valid(text))
    if type.startswith("action.") and made.name and not made.canonical:
        made.canonical = canonical_tool(made.name)
    return made


def call_event(call_id: str, name: str, input: Any) -> Event:
    return event("action.called", call_id=call_id, name=name, input=input)


def parse_arguments(text: str) -> Any:
    """A call's arguments: an object, or else the text as the model wrote it."""
    try:
        value = parse(text)
    except ValueError:
        return text
    return value if isinstance(value, dict) else text


def _json(value: Any) -> str:
    return "" if value is None else _valid(json.dumps(value, ensure_ascii=False, allow_nan=False))


def _valid(text: str) -> str:
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
