"""The same exchange in each wire format: a request, and its answer whole and as a stream.

The request holds a call and its result. The answer thinks, speaks and calls, with the same usage everywhere.
"""

import json
import struct
import zlib
from dataclasses import dataclass, field
from typing import Any

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
OSLO, ROME = {"city": "Oslo"}, {"city": "Rome"}
# ROME, in two pieces.
HEAD, TAIL = '{"city": ', '"Rome"}'


def aws_frame(payload: bytes, headers: dict[str, str]) -> bytes:
    packed = b""
    for name, value in ({":message-type": "event"} | headers).items():
        packed += (
            bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value.encode())) + value.encode()
        )
    lengths = struct.pack(">II", 16 + len(packed) + len(payload), len(packed))
    frame = lengths + zlib.crc32(lengths).to_bytes(4) + packed + payload
    return frame + zlib.crc32(frame).to_bytes(4)


@dataclass
class Sample:
    path: str
    request: dict[str, Any]
    whole: dict[str, Any]
    events: list[dict[str, Any]] = field(default_factory=list)
    stream_type: str = "text/event-stream"

    @property
    def frames(self) -> list[bytes]:
        if "amazon" in self.stream_type:
            pairs = (pair for event in self.events for pair in event.items())
            return [aws_frame(json.dumps(value).encode(), {":event-type": kind}) for kind, value in pairs]
        if "ndjson" in self.stream_type:
            return [json.dumps(event).encode() + b"\n" for event in self.events]
        names = (f"event: {event['type']}\n" if "type" in event else "" for event in self.events)
        return [
            f"{name}data: {json.dumps(e)}\n\n".encode() for name, e in zip(names, self.events, strict=True)
        ]

    @property
    def stream(self) -> bytes:
        return b"".join(self.frames)


def _chat() -> Sample:
    def call(call_id, arguments):
        return {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": arguments}}

    def chunk(delta, **more):
        return outer | {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta} | more]}

    def logprobs(*values):
        return {"content": [{"token": "t", "logprob": value, "top_logprobs": []} for value in values]}

    outer = {"id": "r", "model": "served", "created": 1}
    usage = {"prompt_tokens": 30, "completion_tokens": 9, "total_tokens": 39}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "tool_calls": [call("a", json.dumps(OSLO))]},
        {"role": "tool", "tool_call_id": "a", "content": "Cold"},
    ]
    tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    said = {"role": "assistant", "reasoning_content": "Hmm.", "content": "Now Rome."}
    choice = {"index": 0, "message": said | {"tool_calls": [call("b", HEAD + TAIL)]}}
    choice |= {"finish_reason": "tool_calls", "token_ids": [7, 8], "logprobs": logprobs(-0.5, 0)}
    return Sample(
        "/v1/chat/completions",
        {"model": "m", "messages": messages, "tools": tools, "max_completion_tokens": 50},
        outer | {"choices": [choice], "usage": usage, "prompt_token_ids": [1, 2]},
        [
            chunk({"role": "assistant", "reasoning_content": "Hmm."}) | {"prompt_token_ids": [1, 2]},
            chunk({"content": "Now "}, token_ids=[7], logprobs=logprobs(-0.5)),
            chunk({"content": "Rome."}, token_ids=[8], logprobs=logprobs(0)),
            chunk({"tool_calls": [{"index": 0} | call("b", HEAD)]}),
            chunk({"tool_calls": [{"index": 0, "function": {"arguments": TAIL}}]}),
            chunk({}, finish_reason="tool_calls"),
            chunk({}) | {"choices": [], "usage": usage},
        ],
    )


def _responses() -> Sample:
    def call(call_id, given):
        return {
            "type": "function_call",
            "call_id": call_id,
            "name": "weather",
            "arguments": json.dumps(given),
        }

    result = {"type": "function_call_output", "call_id": "a", "output": "Cold"}
    request = {"model": "m", "instructions": "Be brief.", "max_output_tokens": 50}
    request["input"] = [{"role": "user", "content": "Weather?"}, call("a", OSLO), result]
    request["tools"] = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
    output = [
        {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "Hmm."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Now Rome."}]},
        call("b", ROME),
    ]
    outer = {"id": "r", "model": "served", "output": []}
    whole = outer | {
        "status": "completed",
        "output": output,
        "usage": {"input_tokens": 30, "output_tokens": 9},
    }
    events = [{"type": "response.created", "response": outer | {"status": "in_progress"}}]
    for index, item in enumerate(output):
        for stage in ("added", "done"):
            events.append({"type": f"response.output_item.{stage}", "output_index": index, "item": item})
    return Sample(
        "/v1/responses", request, whole, [*events, {"type": "response.completed", "response": whole}]
    )


def _messages() -> Sample:
    def use(call_id, given):
        return {"type": "tool_use", "id": call_id, "name": "weather", "input": given}

    def block(index, start, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for kind, key, piece in deltas:
            yield {
                "type": "content_block_delta",
                "index": index,
                "delta": {"type": f"{kind}_delta", key: piece},
            }
        yield {"type": "content_block_stop", "index": index}

    request = {"model": "m", "max_tokens": 50, "system": [{"type": "text", "text": "Be brief."}]}
    request["tools"] = [{"name": "weather", "input_schema": SCHEMA}]
    request["messages"] = [
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": [use("a", OSLO)]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "Cold"}]},
    ]
    outer = {"id": "r", "type": "message", "role": "assistant", "model": "served", "content": []}
    thought = {"type": "thinking", "thinking": "Hmm.", "signature": "s"}
    content = [thought, {"type": "text", "text": "Now Rome."}, use("b", ROME)]
    empty = thought | {"thinking": "", "signature": ""}
    return Sample(
        "/v1/messages",
        request,
        outer
        | {"content": content, "stop_reason": "tool_use", "usage": {"input_tokens": 30, "output_tokens": 9}},
        [
            {"type": "message_start", "message": outer | {"usage": {"input_tokens": 30, "output_tokens": 1}}},
            *block(0, empty, ("thinking", "thinking", "Hmm."), ("signature", "signature", "s")),
            *block(1, {"type": "text", "text": ""}, ("text", "text", "Now "), ("text", "text", "Rome.")),
            *block(
                2, use("b", {}), ("input_json", "partial_json", HEAD), ("input_json", "partial_json", TAIL)
            ),
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}},
            {"type": "message_stop"},
        ],
    )


def _gemini() -> Sample:
    def call(call_id, given):
        return {"functionCall": {"id": call_id, "name": "weather", "args": given}}

    def chunk(*parts, **more):
        candidate = {"content": {"role": "model", "parts": list(parts)}} | more
        counts = {"candidatesTokenCount": 5, "thoughtsTokenCount": 4} if more else {}
        usage = {"promptTokenCount": 30} | counts
        return {
            "candidates": [candidate],
            "usageMetadata": usage,
            "modelVersion": "served",
            "responseId": "r",
        }

    result = {"functionResponse": {"id": "a", "name": "weather", "response": {"output": "Cold"}}}
    request = {"systemInstruction": {"parts": [{"text": "Be brief."}]}}
    request["generationConfig"] = {"maxOutputTokens": 50}
    request["tools"] = [{"functionDeclarations": [{"name": "weather", "parametersJsonSchema": SCHEMA}]}]
    request["contents"] = [
        {"role": "user", "parts": [{"text": "Weather?"}]},
        {"role": "model", "parts": [call("a", OSLO)]},
        {"role": "user", "parts": [result]},
    ]
    first = [{"text": "Hmm.", "thought": True}, {"text": "Now "}, {"text": "Rome."}]
    last = call("b", ROME) | {"thoughtSignature": "c2ln"}
    events = [*map(chunk, first), chunk(last, finishReason="STOP")]
    return Sample(
        "/v1beta/models/m:generateContent", request, chunk(*first, last, finishReason="STOP"), events
    )


def _converse() -> Sample:
    def use(call_id, **more):
        return {"toolUse": {"toolUseId": call_id, "name": "weather"} | more}

    def delta(index, **piece):
        return {"contentBlockDelta": {"contentBlockIndex": index, "delta": piece}}

    request = {"system": [{"text": "Be brief."}], "inferenceConfig": {"maxTokens": 50}}
    request["toolConfig"] = {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": SCHEMA}}}]}
    request["messages"] = [
        {"role": "user", "content": [{"text": "Weather?"}]},
        {"role": "assistant", "content": [use("a", input=OSLO)]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "a", "content": [{"text": "Cold"}]}}]},
    ]
    thought = {"reasoningContent": {"reasoningText": {"text": "Hmm.", "signature": "s"}}}
    message = {"role": "assistant", "content": [thought, {"text": "Now Rome."}, use("b", input=ROME)]}
    counts = {"usage": {"inputTokens": 30, "outputTokens": 9, "totalTokens": 39}, "metrics": {"latencyMs": 1}}
    return Sample(
        "/model/m/converse",
        request,
        {"output": {"message": message}, "stopReason": "tool_use"} | counts,
        [
            {"messageStart": {"role": "assistant"}},
            delta(0, reasoningContent={"text": "Hmm."}),
            delta(0, reasoningContent={"signature": "s"}),
            delta(1, text="Now "),
            delta(1, text="Rome."),
            {"contentBlockStart": {"contentBlockIndex": 2, "start": use("b")}},
            delta(2, toolUse={"input": HEAD}),
            delta(2, toolUse={"input": TAIL}),
            {"messageStop": {"stopReason": "tool_use"}},
            {"metadata": counts},
        ],
        "application/vnd.amazon.eventstream",
    )


def _ollama() -> Sample:
    def calls(call_id, given):
        return [{"id": call_id, "function": {"name": "weather", "arguments": given}}]

    def line(**said):
        return {"model": "served", "message": {"role": "assistant", "content": ""} | said, "done": False}

    chat = _chat().request
    messages = [
        *chat["messages"][:2],
        {"role": "assistant", "tool_calls": calls("a", OSLO)},
        chat["messages"][3],
    ]
    done = {"done": True, "done_reason": "stop", "prompt_eval_count": 30, "eval_count": 9}
    rest = [line(content="Now "), line(content="Rome."), line(tool_calls=calls("b", ROME)), line() | done]
    return Sample(
        "/api/chat",
        {"model": "m", "messages": messages, "tools": chat["tools"], "options": {"num_predict": 50}},
        line(thinking="Hmm.", content="Now Rome.", tool_calls=calls("b", ROME)) | done,
        [line(thinking="Hmm."), *rest],
        "application/x-ndjson",
    )


SAMPLES = {
    "chat": _chat(),
    "responses": _responses(),
    "messages": _messages(),
    "gemini": _gemini(),
    "converse": _converse(),
    "ollama": _ollama(),
    "embeddings": Sample(
        "/v1/embeddings",
        {"model": "m", "input": ["a"]},
        {"model": "served", "data": [{"index": 0, "embedding": [0.5]}], "usage": {"prompt_tokens": 30}},
    ),
}
