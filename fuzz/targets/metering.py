"""What a model's API sends through the gateway. The first byte chooses the API."""

import json
from collections.abc import Iterable

from fuzz.inputs import pieces
from proveout_common.model_apis.formats.reading import FORMATS, Meter
from proveout_common.model_apis.rejections import classify
from proveout_sandbox.gateway.forwarding import Scrubber

PARSERS = [
    *(kind.__module__ for kind in (Meter, Scrubber, classify)),
    "proveout_common.model_apis.responses",
]
_KEY = "sk-sk-0123/456789ab"


def seeds() -> list[bytes]:
    usage = {"input_tokens": 9, "output_tokens": 3, "input_tokens_details": {"cached_tokens": 2}}
    use = {"type": "tool_use", "id": "c", "name": "ls", "input": {}}
    item = {"type": "function_call", "call_id": "c", "name": "ls", "arguments": "{}"}
    delta = {"tool_calls": [{"index": 0, "id": "c", "function": {"name": "ls", "arguments": "{"}}]}
    streams = {
        "messages": [
            {"type": "message_start", "message": {"model": "m", "usage": usage, "content": []}},
            {"type": "content_block_start", "index": 0, "content_block": use},
            {"type": "content_block_delta", "index": 0, "delta": {"partial_json": _KEY}},
            {"type": "message_delta", "usage": usage},
            {"type": "error", "error": {"type": "overloaded_error", "message": "Busy", "code": 529}},
        ],
        "responses": [
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"model": "m", "usage": usage, "output": [item]}},
        ],
        "chat": [
            {"model": "m", "choices": [{"index": 0, "delta": delta}]},
            {"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]},
            {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12}},
        ],
    }
    found = []
    for number, api in enumerate(FORMATS):
        events = [json.dumps(event) for event in streams.get(api, [])]
        stream = "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))
        found += [bytes([number]) + text.encode() for text in (stream, stream.replace("\n", "\r\n"), *events)]
    return found


def check(data: bytes) -> None:
    kind, body = list(FORMATS)[sum(data[:1]) % len(FORMATS)], data[1:]
    for form in ("body", "events", "events less usage"):
        passed, learnt = _metered(kind, form, [body])
        assert (passed, learnt) == _metered(kind, form, pieces(body))
        assert passed == body or (form == "events less usage" and len(passed) < len(body))
    scrubber = Scrubber(_KEY, is_answer=True)
    scrubbed = b"".join(map(scrubber.feed, pieces(body))) + scrubber.end()
    assert scrubbed == scrubber.whole(body) and _KEY.encode() not in scrubbed
    for status in (200, 400, 429):
        classify(status, {"retry-after": body[:40].decode("latin-1")}, body).detail.encode()


def _metered(api: str, form: str, arriving: Iterable[bytes]) -> tuple[bytes, object]:
    meter = Meter(api, "" if form == "body" else "text/event-stream", hide_usage=form.endswith("usage"))
    answer = meter.answer
    passed = b"".join(map(meter.feed, arriving)) + meter.end()
    assert all(0 <= tokens < 2**50 for _, tokens in answer.usage.ListFields())
    return passed, (answer.items(), answer.usage, answer.is_whole)
