"""Turns one prompt's session updates into events and usage. Updates may have any shape."""

from dataclasses import dataclass
from typing import Any

from proveout_common.matching.previews import excerpt
from proveout_common.matching.vocabulary import canonical_tool
from proveout_common.model_apis.bodies import dig, json_text, token_count
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import TURN_STATUS_COMPLETED, TURN_STATUS_FAILED, Event, Reply, Usage

_LARGEST = 64 * 1024 * 1024
# About what an event or a chunk takes beyond its text.
_EVENT_SIZE = 500
_CHUNK_SIZE = 60

_CHUNKS = {"agent_message_chunk": "message", "agent_thought_chunk": "thinking"}
_KINDS = {
    "read": "file_read",
    "edit": "file_edit",
    "delete": "file_edit",
    "move": "file_edit",
    "search": "grep",
    "execute": "shell",
    "fetch": "web_fetch",
}
_STOP_REASONS = {
    "max_tokens": N_("The agent reached its token limit."),
    "max_turn_requests": N_("The agent reached its limit of model requests."),
    "refusal": N_("The agent refused to go on."),
    "cancelled": N_("The agent cancelled the turn."),
}


@dataclass
class _Speech:
    type: str
    message_id: object
    chunks: list[str]


@dataclass
class _Call:
    """A tool call as it stands. An update holds only the fields that change."""

    id: str
    name: str = ""
    title: str = ""
    kind: str = ""
    status: str = ""
    input_json: str = ""
    raw_output_json: str = ""
    content_json: str = ""
    creates_file: bool = False

    def update(self, fields: dict[str, Any]) -> None:
        for name in ("name", "title", "kind", "status"):
            if isinstance(value := fields.get(name), str) and value:
                setattr(self, name, value)
        self.input_json = json_text(fields.get("rawInput")) or self.input_json
        self.raw_output_json = json_text(fields.get("rawOutput")) or self.raw_output_json
        if isinstance(content := fields.get("content"), list):
            texts = [dig(part, "content", "text") for part in content]
            is_text = all(isinstance(text, str) for text in texts)
            self.content_json = json_text("\n".join(texts) if is_text else content) if content else ""
            if diffs := [part for part in content if dig(part, "type") == "diff"]:
                self.creates_file = all(diff.get("oldText") is None for diff in diffs)

    @property
    def size(self) -> int:
        return sum(len(value) for value in vars(self).values() if isinstance(value, str))

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "failed")

    def event(self, type: str, **fields: Any) -> Event:
        name = self.name or self.title or self.kind or "unknown"
        canonical = canonical_tool(name) if self.name or self.title else "unknown"
        if canonical == "unknown":
            is_write = self.kind == "edit" and self.creates_file
            canonical = "file_write" if is_write else _KINDS.get(self.kind, canonical)
        return Event(type=type, call_id=self.id, name=name, canonical=canonical, **fields)


@dataclass
class _Result:
    call: _Call


class Transcript:
    """What the agent has reported during one prompt."""

    def __init__(self) -> None:
        # False once an update was lost, since it may have been a tool call.
        self.is_whole = True
        self._entries: list[_Speech | _Call | _Result | Event] = []
        self._calls: dict[str, _Call] = {}
        self._ended: set[str] = set()
        self._size = 0

    @property
    def is_empty(self) -> bool:
        return not self._entries

    @property
    def used_tools(self) -> bool:
        return bool(self._calls)

    def add(self, update: Any) -> str:
        """Takes an update, and returns a line of progress if it is news. Raises Fault past the size limit."""
        kind = str(dig(update, "sessionUpdate"))
        if kind in _CHUNKS:
            return self._add_chunk(_CHUNKS[kind], update)
        if kind in ("tool_call", "tool_call_update"):
            return self.add_call(update)
        if kind == "plan" and isinstance(steps := update.get("entries"), list):
            plan = "\n".join(f"[{dig(step, 'status')}] {dig(step, 'content')}" for step in steps)
            self._append(Event(type="thinking", text=plan), len(plan))
        elif kind == "compaction_update" and update.get("status") == "completed":
            self._append(Event(type="compaction"))
        return ""

    def add_call(self, fields: Any) -> str:
        """Adds or updates a tool call, which may first be heard of in a request for permission."""
        if not isinstance(call_id := dig(fields, "toolCallId"), str):
            self.is_whole = False
            return ""
        # Some agents number their calls anew for each model request.
        is_new = call_id not in self._calls or (
            fields.get("sessionUpdate") == "tool_call" and call_id in self._ended
        )
        if is_new:
            self._calls[call_id] = _Call(call_id)
            self._ended.discard(call_id)
            self._append(self._calls[call_id], len(call_id))
        call = self._calls[call_id]
        size, label = call.size, call.title or call.name
        call.update(fields)
        self._grow(call.size - size)
        if call.has_ended and call_id not in self._ended:
            self._ended.add(call_id)
            self._append(_Result(call))
        return "" if label == (call.title or call.name) else excerpt(call.title or call.name, 0, 200)

    def reject_call(self, fields: Any) -> None:
        if (call := self._calls.get(str(dig(fields, "toolCallId")))) and call.id not in self._ended:
            self._ended.add(call.id)
            self._append(call.event("action.result", status="rejected"))

    def reply(self, stop_reason: str | None = None) -> Reply:
        """The turn's reply, whose text is the last message. Without a stop reason, the turn so far."""
        events = [_event(entry) for entry in self._entries]
        said = [event.text for event in events if event.type == "message" and event.text.strip()]
        reply = Reply(text="".join(said[-1:]), events=events, reports_events=self.is_whole)
        if stop_reason == "end_turn":
            reply.status = TURN_STATUS_COMPLETED
        elif stop_reason is not None:
            reply.status = TURN_STATUS_FAILED
            message = N_("The agent stopped for the reason {reason}.")
            why = _STOP_REASONS.get(stop_reason, message.format(reason=repr(stop_reason)))
            reply.events.add(type="error", text=why)
        return reply

    def _add_chunk(self, type: str, update: dict[str, Any]) -> str:
        if not isinstance(text := dig(update, "content", "text"), str) or not text:
            return ""
        message_id, last = update.get("messageId"), self._entries[-1] if self._entries else None
        if isinstance(last, _Speech) and last.type == type and message_id in (None, last.message_id):
            self._grow(len(text) + _CHUNK_SIZE)
            last.chunks.append(text)
            return ""
        self._append(_Speech(type, message_id, [text]), len(text))
        return "thinking" if type == "thinking" else "writing"

    def _append(self, entry: _Speech | _Call | _Result | Event, size: int = 0) -> None:
        self._grow(size + _EVENT_SIZE)
        self._entries.append(entry)

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > _LARGEST:
            message = N_("The agent reported more than the limit of 64 MiB in one turn, and was stopped.")
            raise Fault("agent-reply-too-large", message)


def read_usage(usage: Any) -> Usage | None:
    """A prompt's usage, in our buckets. None if it lacks input or output.

    Agents differ in whether input holds the cached tokens, and output the thoughts. The total tells.
    """
    taken, given = token_count(usage, "inputTokens"), token_count(usage, "outputTokens")
    if taken is None or given is None:
        return None
    read, written = token_count(usage, "cachedReadTokens"), token_count(usage, "cachedWriteTokens")
    thoughts, cached = token_count(usage, "thoughtTokens"), (read or 0) + (written or 0)
    total = token_count(usage, "totalTokens")
    readings = [(taken - less, given + more) for less in (0, cached) for more in (0, thoughts or 0)]
    fitting = (pair for pair in readings if pair[0] >= 0 and sum(pair) + cached == total)
    taken, given = next(fitting, readings[0])
    return Usage(input=taken, cache_read=read, cache_write=written, output=given, reasoning=thoughts)


def _event(entry: _Speech | _Call | _Result | Event) -> Event:
    if isinstance(entry, _Speech):
        role = "assistant" if entry.type == "message" else ""
        return Event(type=entry.type, role=role, text="".join(entry.chunks))
    if isinstance(entry, _Call):
        return entry.event("action.called", input_json=entry.input_json)
    if isinstance(entry, _Result):
        call = entry.call
        status = "failed" if call.status == "failed" else "completed"
        return call.event(
            "action.result", output_json=call.raw_output_json or call.content_json, status=status
        )
    return entry
