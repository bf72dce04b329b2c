"""An answer as each API puts it on the wire: whole, or as server-sent events."""

import json
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any, NamedTuple

from proveout.testing._script import HttpError, ModelRequest, Say, Tokens, ToolCall, arguments_text

Json = dict[str, Any]

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Format(NamedTuple):
    id_prefix: str
    whole: Callable[[Say, ModelRequest, str], Json]
    events: Callable[[Say, ModelRequest, str], Iterator[bytes]]


def error_body(error: HttpError, *, anthropic: bool) -> Json:
    phrase = next((status.phrase for status in HTTPStatus if status == error.status), "Error")
    kind = _ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    message = error.message or phrase
    if anthropic:
        return {"type": "error", "error": {"type": error.code or kind, "message": message}}
    return {"error": {"message": message, "type": kind, "param": None, "code": error.code or None}}


def _event(kind: str, **fields: Any) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def _pieces(text: str) -> list[str]:
    size = max(8, len(text) // 16)
    return [text[at : at + size] for at in range(0, len(text), size)]


# Anthropic's Messages.


def _message(say: Say, request: ModelRequest, answer_id: str) -> Json:
    content: list[Json] = []
    if say.thinking:
        content.append({"type": "thinking", "thinking": say.thinking, "signature": "scripted"})
    if say.text or not say.tool_calls:
        content.append({"type": "text", "text": say.text})
    for call in say.tool_calls:
        given = {"input": call.arguments} if isinstance(call.arguments, str) else dict(call.arguments)
        content.append({"type": "tool_use", "id": call.id, "name": call.name, "input": given})
    return {
        "id": answer_id,
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": content,
        "stop_reason": "tool_use" if say.tool_calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": say.usage.input,
            "cache_read_input_tokens": say.usage.cache_read,
            "cache_creation_input_tokens": say.usage.cache_write,
            "output_tokens": say.usage.output,
            "output_tokens_details": {"thinking_tokens": say.usage.reasoning},
        },
    }


def _message_events(say: Say, request: ModelRequest, answer_id: str) -> Iterator[bytes]:
    message = _message(say, request, answer_id)
    # As at the real API, the first count of output is a placeholder, and the last event repeats the input.
    early = message["usage"] | {"output_tokens": min(1, say.usage.output), "output_tokens_details": None}
    yield _event("message_start", message=message | {"content": [], "stop_reason": None, "usage": early})
    for index, block in enumerate(message["content"]):
        kind = block["type"]
        if kind == "tool_use":
            empty: Json = {"input": {}}
            pieces = _pieces(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        else:
            empty = {kind: ""}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in _pieces(block[kind])]
        if kind == "thinking":
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield _event("content_block_start", index=index, content_block=block | empty)
        yield from (_event("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield _event("content_block_stop", index=index)
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield _event("message_delta", delta=ending, usage=message["usage"])
    yield _event("message_stop")


# OpenAI's Responses.


def _openai_usage(usage: Tokens, taken: str, given: str) -> Json:
    total_input = usage.input + usage.cache_read + usage.cache_write
    return {
        taken: total_input,
        f"{taken}_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
        given: usage.output,
        f"{given}_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": total_input + usage.output,
    }


def _call_item(call: ToolCall) -> Json:
    item = {"call_id": call.id, "name": call.name, "status": "completed"}
    if call.namespace:
        item["namespace"] = call.namespace
    if isinstance(call.arguments, str):
        return item | {"type": "custom_tool_call", "id": f"ctc_{call.id}", "input": call.arguments}
    return item | {"type": "function_call", "id": f"fc_{call.id}", "arguments": arguments_text(call)}


def _response(say: Say, request: ModelRequest, answer_id: str) -> Json:
    output: list[Json] = []
    if say.thinking:
        summary = [{"type": "summary_text", "text": say.thinking}]
        output.append({"type": "reasoning", "id": f"rs_{answer_id}", "summary": summary})
    if say.text or not say.tool_calls:
        content = [{"type": "output_text", "text": say.text, "annotations": [], "logprobs": []}]
        message = {"type": "message", "id": f"msg_{answer_id}", "role": "assistant", "status": "completed"}
        output.append(message | {"content": content})
    return {
        "id": answer_id,
        "object": "response",
        "created_at": int(time.time()),
        "model": request.model,
        "status": "completed",
        "output": [*output, *map(_call_item, say.tool_calls)],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _openai_usage(say.usage, "input_tokens", "output_tokens"),
    }


def _response_events(say: Say, request: ModelRequest, answer_id: str) -> Iterator[bytes]:
    response = _response(say, request, answer_id)
    begun: Json = {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    events = [("created", begun), ("in_progress", begun)]
    for index, item in enumerate(response["output"]):
        events += [(kind, fields | {"output_index": index}) for kind, fields in _item_events(item)]
    events.append(("completed", {"response": response}))
    for number, (kind, fields) in enumerate(events):
        yield _event(f"response.{kind}", sequence_number=number, **fields)


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    at = {"item_id": item["id"]}
    if item["type"] in ("message", "reasoning"):
        is_message = item["type"] == "message"
        name = "content" if is_message else "summary"
        part, at = item[name][0], at | {f"{name}_index": 0}
        part_kind = "content_part" if is_message else "reasoning_summary_part"
        text_kind = "output_text" if is_message else "reasoning_summary_text"
        more: Json = {"logprobs": []} if is_message else {}
        yield "output_item.added", {"item": item | {name: [], "status": "in_progress"}}
        yield f"{part_kind}.added", at | {"part": part | {"text": ""}}
        yield from ((f"{text_kind}.delta", at | more | {"delta": piece}) for piece in _pieces(part["text"]))
        yield f"{text_kind}.done", at | more | {"text": part["text"]}
        yield f"{part_kind}.done", at | {"part": part}
    else:
        name = "arguments" if item["type"] == "function_call" else "input"
        kind = f"{item['type']}_{name}"
        yield "output_item.added", {"item": item | {name: "", "status": "in_progress"}}
        yield from ((f"{kind}.delta", at | {"delta": piece}) for piece in _pieces(item[name]))
        yield f"{kind}.done", at | {"name": item["name"], name: item[name]}
    yield "output_item.done", {"item": item}


# OpenAI's Chat Completions.


def _completion(say: Say, request: ModelRequest, answer_id: str) -> Json:
    message: Json = {"role": "assistant", "content": say.text or (None if say.tool_calls else "")}
    if say.thinking:
        message["reasoning_content"] = say.thinking
    if say.tool_calls:
        message["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": arguments_text(c)}}
            for c in say.tool_calls
        ]
    ending = "tool_calls" if say.tool_calls else "stop"
    return {
        "id": answer_id,
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.model,
        "choices": [{"index": 0, "message": message, "finish_reason": ending}],
        "usage": _openai_usage(say.usage, "prompt_tokens", "completion_tokens"),
    }


def _completion_events(say: Say, request: ModelRequest, answer_id: str) -> Iterator[bytes]:
    completion = _completion(say, request, answer_id)
    choice, usage = completion["choices"][0], completion.pop("usage")

    def chunk(**fields: Any) -> bytes:
        return f"data: {json.dumps(completion | {'object': 'chat.completion.chunk'} | fields)}\n\n".encode()

    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": piece} for piece in _pieces(say.thinking)]
    deltas += [{"content": piece} for piece in _pieces(say.text)]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        parts = [call | {"function": call["function"] | {"arguments": ""}}]
        parts += [{"function": {"arguments": piece}} for piece in _pieces(call["function"]["arguments"])]
        deltas += [{"tool_calls": [part | {"index": index}]} for part in parts]
    yield from (chunk(choices=[{"index": 0, "delta": delta, "finish_reason": None}]) for delta in deltas)
    yield chunk(choices=[{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}])
    options = request.body.get("stream_options")
    if isinstance(options, dict) and options.get("include_usage"):
        yield chunk(choices=[], usage=usage)
    yield b"data: [DONE]\n\n"


FORMATS = {
    "messages": Format("msg_", _message, _message_events),
    "responses": Format("resp_", _response, _response_events),
    "chat": Format("chatcmpl-", _completion, _completion_events),
}
