"""An answer as each API puts it on the wire: whole, or as a stream of events."""

import base64
import hashlib
import json
import math
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from proveout.testing._script import ModelRequest, Say, Tokens, ToolCall, arguments_text

Json = dict[str, Any]


class Format(NamedTuple):
    id_prefix: str
    whole: Callable[[Say, ModelRequest, str], Json]
    # None for an API that does not stream.
    events: Callable[[Say, ModelRequest, str], Iterator[bytes]] | None
    stream_type: str = "text/event-stream"


def estimate_tokens(value: object) -> int:
    return max(1, len(value if isinstance(value, str) else json.dumps(value)) // 4)


def _arguments(call: ToolCall) -> Json:
    return {"input": call.arguments} if isinstance(call.arguments, str) else dict(call.arguments)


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
        content.append({"type": "tool_use", "id": call.id, "name": call.name, "input": _arguments(call)})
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


# Gemini's generateContent.


def _gemini_calls(say: Say) -> list[Json]:
    return [
        {"functionCall": {"name": call.name, "args": _arguments(call)} | ({"id": call.id} if call.id else {})}
        for call in say.tool_calls
    ]


def _candidate(parts: list[Json], say: Say, request: ModelRequest, answer_id: str, *, is_last: bool) -> Json:
    tokens = say.usage
    prompt = tokens.input + tokens.cache_read + tokens.cache_write
    candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
    usage = {"promptTokenCount": prompt, "totalTokenCount": prompt}
    if is_last:
        candidate["finishReason"] = "STOP"
        usage |= {
            "cachedContentTokenCount": tokens.cache_read,
            "candidatesTokenCount": tokens.output - tokens.reasoning,
            "thoughtsTokenCount": tokens.reasoning,
            "totalTokenCount": prompt + tokens.output,
        }
    return {
        "candidates": [candidate],
        "usageMetadata": {name: count for name, count in usage.items() if count},
        "modelVersion": request.model,
        "responseId": answer_id,
    }


def _content(say: Say, request: ModelRequest, answer_id: str) -> Json:
    parts: list[Json] = [{"text": say.thinking, "thought": True}] if say.thinking else []
    if say.text or not say.tool_calls:
        parts.append({"text": say.text})
    return _candidate(parts + _gemini_calls(say), say, request, answer_id, is_last=True)


def _content_events(say: Say, request: ModelRequest, answer_id: str) -> Iterator[bytes]:
    chunks: list[list[Json]] = [[{"text": piece, "thought": True}] for piece in _pieces(say.thinking)]
    chunks += [[{"text": piece}] for piece in _pieces(say.text)]
    # Calls come whole, so a stream that is to break needs a chunk before its last.
    if say.drop:
        chunks.insert(0, [{"text": ""}])
    if say.tool_calls or len(chunks) <= say.drop:
        chunks.append(_gemini_calls(say) or [{"text": ""}])
    for number, parts in enumerate(chunks, 1):
        chunk = _candidate(parts, say, request, answer_id, is_last=number == len(chunks))
        yield f"data: {json.dumps(chunk)}\r\n\r\n".encode()


# Bedrock's Converse.


def _converse(say: Say, request: ModelRequest, answer_id: str) -> Json:
    content: list[Json] = []
    if say.thinking:
        content.append(
            {"reasoningContent": {"reasoningText": {"text": say.thinking, "signature": "scripted"}}}
        )
    if say.text or not say.tool_calls:
        content.append({"text": say.text})
    content += [
        {"toolUse": {"toolUseId": c.id, "name": c.name, "input": _arguments(c)}} for c in say.tool_calls
    ]
    tokens = say.usage
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": "tool_use" if say.tool_calls else "end_turn",
        "usage": {
            "inputTokens": tokens.input,
            "cacheReadInputTokens": tokens.cache_read,
            "cacheWriteInputTokens": tokens.cache_write,
            "outputTokens": tokens.output,
            "totalTokens": tokens.input + tokens.cache_read + tokens.cache_write + tokens.output,
        },
        "metrics": {"latencyMs": round(say.delay * 1000)},
    }


def _aws_event(kind: str, **fields: Any) -> bytes:
    """A message of AWS's event stream: lengths, their checksum, headers, payload, and a checksum of all."""
    named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    # 7 is the type of a header that is a string.
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    payload = json.dumps(fields).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def _converse_events(say: Say, request: ModelRequest, answer_id: str) -> Iterator[bytes]:
    whole = _converse(say, request, answer_id)
    yield _aws_event("messageStart", role="assistant")
    for index, block in enumerate(whole["output"]["message"]["content"]):
        deltas: list[Json]
        if call := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            yield _aws_event("contentBlockStart", contentBlockIndex=index, start=start)
            deltas = [{"toolUse": {"input": piece}} for piece in _pieces(json.dumps(call["input"]))]
        elif "text" in block:
            deltas = [{"text": piece} for piece in _pieces(say.text) or [""]]
        else:
            deltas = [{"reasoningContent": {"text": piece}} for piece in _pieces(say.thinking)]
            deltas.append({"reasoningContent": {"signature": "scripted"}})
        yield from (_aws_event("contentBlockDelta", contentBlockIndex=index, delta=delta) for delta in deltas)
        yield _aws_event("contentBlockStop", contentBlockIndex=index)
    yield _aws_event("messageStop", stopReason=whole["stopReason"])
    yield _aws_event("metadata", usage=whole["usage"], metrics=whole["metrics"])


# Embeddings, OpenAI's and Gemini's.


def embedding_inputs(request: ModelRequest) -> list[Any]:
    """Each text or list of tokens to embed, or in Gemini's API each content."""
    body = request.body
    if "input" not in body:
        asked = body["requests"] if isinstance(body.get("requests"), list) else [body]
        return [each.get("content") for each in asked if isinstance(each, dict)]
    given = body["input"]
    return given if isinstance(given, list) and not any(isinstance(each, int) for each in given) else [given]


def _vector(value: object, size: object) -> list[float]:
    """A vector of length 1 that depends only on the value."""
    count = size if isinstance(size, int) and 0 < size <= 8192 else 8
    numbers = [byte - 127.5 for byte in hashlib.shake_128(json.dumps(value).encode()).digest(count)]
    length = math.hypot(*numbers)
    return [number / length for number in numbers]


def _embeddings(say: Say, request: ModelRequest, answer_id: str) -> Json:
    vectors = [_vector(each, request.body.get("dimensions")) for each in embedding_inputs(request)]
    if ":batchEmbedContents" in request.path:
        return {"embeddings": [{"values": vector} for vector in vectors]}
    if ":embedContent" in request.path:
        return {"embedding": {"values": next(iter(vectors), [])}}
    data: list[Json] = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(vectors)]
    if request.body.get("encoding_format") == "base64":
        for item, vector in zip(data, vectors, strict=True):
            item["embedding"] = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
    usage = {"prompt_tokens": say.usage.input, "total_tokens": say.usage.input}
    return {"object": "list", "data": data, "model": request.model, "usage": usage}


FORMATS = {
    "messages": Format("msg_", _message, _message_events),
    "responses": Format("resp_", _response, _response_events),
    "chat": Format("chatcmpl-", _completion, _completion_events),
    "gemini": Format("", _content, _content_events),
    "converse": Format("", _converse, _converse_events, "application/vnd.amazon.eventstream"),
    "embeddings": Format("", _embeddings, None),
}
