"""Meters a response as it passes: the usage, the tool calls and the ending that each API reports."""

import json
import re
from typing import Any

from proveout_common.model_apis.bodies import decode, dig
from proveout_common.model_apis.responses import chat_usage, messages_usage, responses_usage
from proveout_protos.model_pb2 import Usage
from proveout_protos.sandbox_pb2 import ModelToolCall

# A larger event or body passes unread, and the usage in it is then unknown.
LARGEST_READ = 32 * 1024 * 1024
_EVENT_END = re.compile(rb"\r?\n\r?\n|\r\r")
_MOST_CALLS = 256
_LONGEST_ARGUMENTS = 4000


class Answer:
    """What one response has said so far. Each API has a subclass."""

    def __init__(self) -> None:
        self.model = ""
        self.usage = Usage()
        self.usage_is_final = False
        # The model has produced something.
        self.begun = False
        # The model has stopped, though its usage may be still to come.
        self.stopped = False
        # Nothing more will come that matters.
        self.ended = False
        # The JSON of an error that came with a status of success.
        self.error: Any = None
        self.calls: dict[object, ModelToolCall] = {}

    def take_whole(self, body: dict[str, Any]) -> None:
        if body.get("error"):
            self.error = body
        else:
            self.begun = True
        self.stopped = self.ended = True
        self._whole(body)
        self.usage_is_final = bool(self.usage.ListFields())

    def take_event(self, event: dict[str, Any]) -> None:
        if event.get("error") or event.get("type") == "error":
            self.error, self.ended = event, True
        self._event(event)

    def _whole(self, body: dict[str, Any]) -> None:
        raise NotImplementedError

    def _event(self, event: dict[str, Any]) -> None:
        raise NotImplementedError

    def _name_model(self, body: Any) -> None:
        self.model = _text(dig(body, "model"), 200) or self.model

    def _call(self, key: object, call_id: Any, name: Any, arguments: Any) -> None:
        """Begins a call, or adds to the one with this key."""
        if key not in self.calls and len(self.calls) >= _MOST_CALLS:
            return
        call = self.calls.setdefault(key, ModelToolCall())
        call.id, call.name = call.id or _text(call_id, 200), call.name or _text(name, 200)
        if isinstance(arguments, dict):
            arguments = json.dumps(arguments, ensure_ascii=False)
        call.arguments += _text(arguments, _LONGEST_ARGUMENTS - len(call.arguments))


class _Messages(Answer):
    def _whole(self, body: dict[str, Any]) -> None:
        self._name_model(body)
        self._count(body.get("usage"))
        for index, block in enumerate(_items(body.get("content"))):
            self._block(index, block)

    def _event(self, event: dict[str, Any]) -> None:
        kind, index = event.get("type"), str(event.get("index"))
        if kind == "message_start":
            self.begun = True
            self._whole(event["message"] if isinstance(event.get("message"), dict) else {})
        elif kind == "content_block_start":
            self._block(index, event.get("content_block"))
        elif kind == "content_block_delta" and index in self.calls:
            self._call(index, None, None, dig(event, "delta", "partial_json"))
        elif kind == "message_delta":
            self._count(event.get("usage"))
            self.stopped, self.usage_is_final = True, dig(event, "usage", "output_tokens") is not None
        elif kind == "message_stop":
            self.stopped = self.ended = True

    def _block(self, key: object, block: Any) -> None:
        if _text(dig(block, "type"), 100).endswith("tool_use"):
            self._call(key, block.get("id"), block.get("name"), block.get("input") or None)

    def _count(self, usage: Any) -> None:
        # Some servers put 0 for what an earlier event gave.
        for field, tokens in messages_usage(usage).ListFields():
            setattr(self.usage, field.name, tokens or getattr(self.usage, field.name))


class _Responses(Answer):
    def _whole(self, body: dict[str, Any]) -> None:
        self._name_model(body)
        if body.get("usage"):
            self.usage = responses_usage(body["usage"])
        for item in _items(body.get("output")):
            self._item(item)

    def _event(self, event: dict[str, Any]) -> None:
        kind, response = event.get("type"), event.get("response")
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            self.take_whole(response if isinstance(response, dict) else {})
            if kind == "response.failed":
                self.error = self.error or event
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self.begun = True
            if kind == "response.output_item.done":
                self._item(event.get("item"))
        else:
            self._name_model(response)

    def _item(self, item: Any) -> None:
        kind = _text(dig(item, "type"), 100)
        if kind.endswith("_call"):
            call_id = _text(item.get("call_id") or item.get("id"), 200)
            if call_id not in self.calls:
                arguments = item.get("arguments") or item.get("input") or item.get("action")
                self._call(call_id, call_id, item.get("name") or kind.removesuffix("_call"), arguments)


class _Chat(Answer):
    def _whole(self, body: dict[str, Any]) -> None:
        self._event(body)

    def _event(self, event: dict[str, Any]) -> None:
        self._name_model(event)
        for choice in _items(event.get("choices")):
            self.begun = True
            self.stopped |= bool(dig(choice, "finish_reason"))
            calls = dig(choice, "delta", "tool_calls") or dig(choice, "message", "tool_calls")
            for position, call in enumerate(_items(calls)):
                self._take_call(f"{dig(choice, 'index')} {dig(call, 'index') or position}", call)
        if usage := event.get("usage") or dig(event, "x_groq", "usage"):
            self.usage, self.usage_is_final = chat_usage(usage), self.stopped

    def _take_call(self, key: str, call: Any) -> None:
        call_id, tool = dig(call, "id"), dig(call, "function") or dig(call, "custom")
        # Some servers give every call the same index, and only a new id shows that the next has begun.
        if call_id and key in self.calls and self.calls[key].id not in ("", call_id):
            self.calls = {(object() if k == key else k): earlier for k, earlier in self.calls.items()}
        self._call(key, call_id, dig(tool, "name"), dig(tool, "arguments") or dig(tool, "input"))


ANSWERS: dict[str, type[Answer]] = {"messages": _Messages, "responses": _Responses, "chat": _Chat}


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _text(value: Any, longest: int) -> str:
    return value[:longest].encode("utf-8", "replace").decode() if isinstance(value, str) else ""


class BodyMeter:
    """Reads a response that is one JSON document into an Answer."""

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
    """Reads a response of server-sent events into an Answer."""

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
