"""Reads the message lists of OpenAI's and Anthropic's APIs as events.

What a model wrote is never a reason to fail: whatever is malformed is kept as it came.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from proveout_common.matching.previews import preview
from proveout_common.model_apis.bodies import parse

Fields = dict[str, Any]

_TEXT_BLOCKS = ("text", "input_text", "output_text", "summary_text", "reasoning_text")
_FAILED = ("failed", "error", "incomplete")
# Where the items of the Responses API keep a call's input and its result, in order of preference.
_INPUTS = ("input", "action", "actions", "operation", "code", "queries")
_OUTPUTS = ("output", "outputs", "results", "result")
_BOOKKEEPING = ("type", "id", "call_id", "status", "caller", "created_by")


def read_messages(messages: Iterable[object]) -> list[Fields]:
    """The fields of each event, in order. Raises TypeError or ValueError for what is no message at all."""
    events: list[Fields] = []
    names: dict[str, str] = {}
    for position, message in enumerate(messages):
        fields = _mapping(message)
        if fields is None:
            raise TypeError(f"Message {position} must be a mapping or an SDK's object: {preview(message)}.")
        if not fields.get("role") and not fields.get("type"):
            raise ValueError(f"Message {position} has neither a role nor a type: {preview(fields)}.")
        for event in _message(fields) if fields.get("role") else _item(fields):
            if event["type"] == "action.called":
                names[event["call_id"]] = event["name"]
            elif event["type"] == "action.result" and event["call_id"]:
                event["name"] = names.get(event["call_id"], event["name"])
            events.append(event)
    return events


def _message(message: Mapping[str, Any]) -> Iterator[Fields]:
    role = message["role"]
    if role in ("tool", "function"):
        yield _result(message, message.get("tool_call_id"), message.get("content"))
        return
    # Where OpenAI-compatible servers put a model's reasoning.
    yield from _said("thinking", message.get("reasoning_content") or message.get("reasoning"))
    yield from _content(role, message.get("content"))
    yield from _spoken(role, message.get("refusal"))
    for call in _mappings(message.get("tool_calls")):
        tool = _mapping(call.get("function") or call.get("custom")) or call
        given = _decoded(tool["arguments"]) if "arguments" in tool else tool.get("input", tool.get("args"))
        yield _call(call.get("id"), tool.get("name"), given)
    if tool := _mapping(message.get("function_call")) or {}:
        yield _call("", tool.get("name"), _decoded(tool.get("arguments")))


def _content(role: str, content: object) -> Iterator[Fields]:
    # Citations split an assistant's text in mid-sentence.
    joint = "" if role == "assistant" else "\n"
    pieces: list[str] = []
    for part in content if isinstance(content, list | tuple) else [content]:
        text = _text_of(part)
        if text is not None:
            pieces.append(text)
        elif events := list(_item(_mapping(part) or {})):
            yield from _spoken(role, joint.join(pieces))
            yield from events
            pieces = []
    yield from _spoken(role, joint.join(pieces))


def _item(item: Mapping[str, Any]) -> Iterator[Fields]:
    """A content block of Anthropic's, or an item of the Responses API. Those of other types are left out."""
    kind = str(item.get("type"))
    if kind == "message":
        yield from _content("assistant", item.get("content"))
    elif kind in _TEXT_BLOCKS:
        yield from _spoken("assistant", item.get("text"))
    elif kind == "thinking":
        yield from _said("thinking", item.get("thinking"))
    elif kind == "reasoning":
        parts = _mappings(item.get("content")) or _mappings(item.get("summary"))
        yield from _said("thinking", "\n\n".join(filter(None, map(_text_of, parts))))
    elif kind == "compaction":
        yield {"type": "compaction", "text": _text_of(item.get("content")) or ""}
    elif kind.endswith("tool_use"):
        yield _call(item.get("id"), item.get("name"), item.get("input"))
    elif kind.endswith("tool_result"):
        yield _result(item, item.get("tool_use_id"), item.get("content"))
    elif kind.endswith("_call"):
        yield from _responses_call(kind, item)
    elif kind.endswith("_output"):
        yield _result(item, item.get("call_id") or item.get("id"), _first(item, (*_OUTPUTS, "tools")))
    elif kind == "mcp_approval_request":
        request = _call(item.get("id"), item.get("name"), _decoded(item.get("arguments")))
        yield request | {"type": "input.requested"}


def _responses_call(kind: str, item: Mapping[str, Any]) -> Iterator[Fields]:
    if "arguments" in item:
        given = _decoded(item["arguments"])
    elif (given := _first(item, _INPUTS)) is None:
        given = {key: value for key, value in item.items() if key not in (*_BOOKKEEPING, *_OUTPUTS)} or None
    call_id = item.get("call_id") or item.get("id")
    yield _call(call_id, item.get("name") or kind.removesuffix("_call"), given)
    # A tool that the vendor runs has no call_id, and its result is in the same item.
    ended = item.get("status") in ("completed", *_FAILED) or _first(item, ("error", *_OUTPUTS)) is not None
    if ended and not item.get("call_id"):
        yield _result(item, call_id, item.get("error") or _first(item, _OUTPUTS))


def _call(call_id: object, name: object, given: object) -> Fields:
    return {
        "type": "action.called",
        "call_id": str(call_id or ""),
        "name": str(name or "unknown"),
        "input": given,
    }


def _result(holder: Mapping[str, Any], call_id: object, output: object) -> Fields:
    failed = (
        holder.get("is_error")
        or holder.get("error")
        or holder.get("status") in _FAILED
        or str((_mapping(output) or {}).get("type")).endswith("_error")
    )
    if isinstance(output, list | tuple) and output:
        texts = [text for text in map(_text_of, output) if text is not None]
        output = "\n".join(texts) if len(texts) == len(output) else output
    return {
        "type": "action.result",
        "call_id": str(call_id or ""),
        "name": str(holder.get("name") or ""),
        "output": output,
        "status": "failed" if failed else "completed",
    }


def _spoken(role: str, text: object) -> Iterator[Fields]:
    if role in ("system", "developer"):
        return _said("context.injected", text)
    return _said("message", text, role="user" if role in ("user", "human") else "assistant")


def _said(kind: str, text: object, **more: str) -> Iterator[Fields]:
    if text and isinstance(text, str):
        yield {"type": kind, "text": text, **more}


def _text_of(part: object) -> str | None:
    if isinstance(part, str):
        return part
    block = _mapping(part) or {}
    text = block.get("text") if block.get("type") in _TEXT_BLOCKS else block.get("refusal")
    return text if isinstance(text, str) else None


def _decoded(arguments: object) -> object:
    if not isinstance(arguments, str):
        return arguments
    try:
        return parse(arguments.strip() or "{}")
    except ValueError:
        return arguments


def _first(item: Mapping[str, Any], keys: tuple[str, ...]) -> object:
    return next((item[key] for key in keys if item.get(key) is not None), None)


def _mappings(values: object) -> list[Mapping[str, Any]]:
    listed = values if isinstance(values, list | tuple) else ()
    return [fields for value in listed if (fields := _mapping(value)) is not None]


def _mapping(value: Any) -> Mapping[str, Any] | None:
    """The vendors' SDKs hand over pydantic models, at any depth of a list that the user has built."""
    if isinstance(value, Mapping):
        return value
    if callable(getattr(value, "model_dump", None)) and not isinstance(value, type):
        return dict(value.model_dump(exclude_none=True, warnings=False))
    return None
