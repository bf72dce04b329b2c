"""What passes to and from a model's API. The first byte chooses the API."""

import json
from collections.abc import Iterable
from typing import Any

from fuzz.inputs import pieces
from proveout_common.model_apis.formats.paths import recognise
from proveout_common.model_apis.formats.reading import FORMATS, Meter, read_request, read_response
from proveout_common.model_apis.rejections import classify
from proveout_runner.evidence.cost import PriceTable
from proveout_sandbox.gateway.forwarding import Scrubber
from tests.support.wire_samples import SAMPLES, aws_frame

PARSERS = [
    *(f"proveout_common.model_apis.formats.{name}" for name in (*FORMATS, "answer", "framing", "request")),
    "proveout_common.model_apis.message_lists",
    classify.__module__,
    Scrubber.__module__,
]
_KEY = "sk-sk-0123/456789ab"
_PRICES = PriceTable({})


def seeds() -> list[bytes]:
    details = [{"retryDelay": "40s"}, {"violations": [{"quotaId": "PerMinute"}]}]
    error = {"type": "error", "error": {"code": 429, "message": _KEY, "details": details}}
    found = []
    for number, api in enumerate(FORMATS):
        sample = SAMPLES[api]
        documents = [json.dumps(each).encode() for each in (sample.request, sample.whole, error)]
        # A line of JSON can be mutated, so `check` makes AWS's frames from lines.
        lines = b"".join(json.dumps(event).encode() + b"\n" for event in sample.events)
        streams = [lines, sample.stream, sample.stream.replace(b"\n", b"\r\n")] if sample.events else []
        found += [bytes([number]) + each for each in (*documents, *streams)]
    return found


def check(data: bytes) -> None:
    api, body = list(FORMATS)[sum(data[:1]) % len(FORMATS)], data[1:]
    for kind, hide_usage in (("", False), ("text/event-stream", True), ("application/x-ndjson", False)):
        passed, learnt = _metered(Meter(api, kind, hide_usage=hide_usage), [body])
        assert (passed, learnt) == _metered(Meter(api, kind, hide_usage=hide_usage), pieces(body))
        assert passed == body or (hide_usage and len(passed) < len(body))
    _metered(Meter(api), map(_as_frame, body.splitlines()))
    _read_request(api, body)
    scrubber = Scrubber(_KEY, is_answer=True)
    scrubbed = b"".join(map(scrubber.feed, pieces(body))) + scrubber.end()
    assert scrubbed == scrubber.whole(body) and _KEY.encode() not in scrubbed
    for status in (200, 400, 429):
        classify(status, {"retry-after": body[:40].decode("latin-1")}, body).detail.encode()


def _as_frame(line: bytes) -> bytes:
    """`{"kind": payload}` as AWS would send it."""
    kind, _, payload = line[2:-1].partition(b'": ')
    return aws_frame(payload, {":event-type": kind[:100].decode("latin-1")})


def _metered(meter: Meter, arriving: Iterable[bytes]) -> tuple[bytes, Any]:
    passed = b"".join(map(meter.feed, arriving)) + meter.end()
    answer = meter.answer
    assert all(0 <= tokens < 2**50 for _, tokens in answer.usage.ListFields())
    assert (_PRICES.charge("gpt-5", answer).dollars or 0) >= 0
    (answer.text + answer.thinking + answer.model + answer.ending).encode()
    before = repr(answer.body)
    for api, (_, kind) in FORMATS.items():
        if type(answer) is kind:
            read_response(api, answer.body).items()
    assert repr(answer.body) == before
    return passed, (before, answer.items(), answer.is_whole, answer.ran_vendors_tool, answer.rejection())


def _read_request(api: str, body: bytes) -> None:
    url = body[:80].decode("latin-1")
    assert recognise("POST", url) in ("", *FORMATS)
    read_request(api, url, body)
    if request := read_request(api, url, body, is_certain=True):
        request.model.encode()
        assert all(isinstance(tool.name, str) for tool in request.tools)
        assert all("type" in item for item in request.system_items())
        assert request.items() == request.items(0, 1) + request.items(1)
        assert {type(request.streams), type(request.rests_on_server)} == {bool}
        assert (request.max_output or 1) > 0
