"""A request to the model, read the same way in each API."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from proveout.testing._steps import HttpError, Say


class Entry(NamedTuple):
    """One part of a conversation."""

    kind: Literal["user", "assistant", "call", "result"]
    text: str = ""
    call_id: str = ""


@dataclass(kw_only=True)
class ModelRequest:
    """What a client asked for, and what it was given."""

    api: Literal["messages", "responses", "chat"]
    path: str
    # With names in lower case.
    headers: Mapping[str, str] = field(repr=False)
    body: Mapping[str, Any] = field(repr=False)
    # The index of the step that answered. None if the key was wrong or the script was over.
    step: int | None = None
    # What was served, with the ids of its tool calls. None until that is settled.
    answer: Say | HttpError | None = None

    @property
    def model(self) -> str:
        return str(self.body.get("model", ""))

    @property
    def streamed(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def prompt(self) -> str:
        """The text of the user's last message."""
        return next((entry.text for entry in reversed(conversation(self)) if entry.kind == "user"), "")

    @property
    def tools(self) -> list[str]:
        """The names of the tools on offer."""
        named = (tool.get("function", tool) for tool in _objects(self.body.get("tools")))
        return [str(tool.get("name") or tool.get("type")) for tool in named if isinstance(tool, dict)]

    @property
    def tool_results(self) -> dict[str, str]:
        """The text of each result in the conversation, by its call's id, oldest first."""
        return {entry.call_id: entry.text for entry in conversation(self) if entry.kind == "result"}


def conversation(request: ModelRequest) -> list[Entry]:
    items = request.body.get("input" if request.api == "responses" else "messages")
    if isinstance(items, str):
        return [Entry("user", items)]
    return [entry for item in _objects(items) for entry in _entries(item)]


def _entries(item: dict[str, Any]) -> Iterator[Entry]:
    role, kind, content = item.get("role"), str(item.get("type")), item.get("content")
    if kind.endswith("_call_output"):
        yield Entry("result", _text(item.get("output")), str(item.get("call_id")))
    elif kind.endswith("_call"):
        yield Entry("call", call_id=str(item.get("call_id")))
    elif role == "tool":
        yield Entry("result", _text(content), str(item.get("tool_call_id")))
    elif role == "assistant":
        yield Entry("assistant", _text(content))
        uses = [block for block in _objects(content) if block.get("type") == "tool_use"]
        for call in (*uses, *_objects(item.get("tool_calls"))):
            yield Entry("call", call_id=str(call.get("id")))
    elif role == "user":
        for block in _objects(content):
            if block.get("type") == "tool_result":
                yield Entry("result", _text(block.get("content")), str(block.get("tool_use_id")))
        if text := _text(content):
            yield Entry("user", text)


def _text(content: object) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in _objects(content) if isinstance(block.get("text"), str))


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
