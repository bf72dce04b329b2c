"""OTLP payloads made with opentelemetry-proto, and ways to send them."""

import asyncio
import base64
import json

import httpx
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from proveout_core import SpanPool, decode_spans

TRACE = "ab" * 16

# A module for a project, with which its agent sends spans.
EXPORTER = """
    import json
    import time
    import urllib.request

    def export(ctx, *spans):
        now = time.time_ns()
        spans = [
            {
                "traceId": "ab" * 16,
                "spanId": f"{number:016x}",
                "parentSpanId": f"{parent:016x}" if parent else "",
                "name": name,
                "startTimeUnixNano": str(now + start * 10**9),
                "endTimeUnixNano": str(now + end * 10**9),
                "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
            }
            for number, parent, name, start, end, attributes in spans
        ]
        body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()
        headers = {"Content-Type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(f"{ctx.otlp_endpoint}/v1/traces", body, headers))
"""


def span(number, name="work", *, parent=0, trace=TRACE, start=0, duration=1, attributes=None):
    made = Span(
        trace_id=bytes.fromhex(trace),
        span_id=number.to_bytes(8),
        parent_span_id=parent.to_bytes(8) if parent else b"",
        name=name,
        start_time_unix_nano=start,
        end_time_unix_nano=start + duration,
    )
    for key, text in (attributes or {}).items():
        made.attributes.add(key=key).value.string_value = text
    return made


def request(*spans):
    return ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": spans}]}])


def payload(*spans):
    return request(*spans).SerializeToString()


def as_json(message, *, enums_as_numbers=True):
    """OTLP's JSON, which is protobuf's own except that ids are in hex."""
    document = json_format.MessageToDict(message, use_integers_for_enums=enums_as_numbers)
    for resource in document.get("resourceSpans", []):
        for scope in resource.get("scopeSpans", []):
            for one in scope.get("spans", []):
                for key in {"traceId", "spanId", "parentSpanId"} & one.keys():
                    one[key] = base64.b64decode(one[key]).hex()
    return json.dumps(document).encode()


def pool_of(*payloads, **encoding):
    pool = SpanPool(1 << 30)
    for data in payloads:
        for batch in decode_spans(data, **encoding).values():
            assert pool.add(batch)
    return pool


async def post(url, body, *, path="/v1/traces", headers=None):
    async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
        headers = {"content-type": "application/x-protobuf"} | (headers or {})
        return await client.post(url + path, content=body, headers=headers)


async def connect(address):
    return await asyncio.open_connection(*address.split(":"))


def head(*lines):
    """The head of an export over HTTP, with these further lines."""
    start = ("POST /v1/traces HTTP/1.1", "Host: receiver", "Content-Type: application/x-protobuf")
    return "\r\n".join((*start, *lines, "", "")).encode()


def whole_request(body, *lines):
    return head(f"Content-Length: {len(body)}", *lines) + body
