"""Valid inputs for the targets in rust/."""

import gzip
import json

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from proveout_protos.guest_pb2 import Done, Exec, HostFrame
from proveout_sandbox.providers.cloud.text_stream import LineWriter


def otlp_protobuf() -> list[bytes]:
    requests = (json_format.ParseDict(_request(count), ExportTraceServiceRequest()) for count in (1, 3))
    payloads = [request.SerializeToString() for request in requests]
    return [*payloads, gzip.compress(payloads[0]), _crowd().SerializeToString()]


def otlp_json() -> list[bytes]:
    # OTLP's JSON has ids in hex, where protobuf's has base64.
    payloads = [json.dumps(_request(count, hex_ids=True)).encode() for count in (1, 3)]
    return [*payloads, gzip.compress(payloads[0])]


def host_frames() -> list[bytes]:
    frames = [
        HostFrame(ping=Done()),
        HostFrame(id=1, exec=Exec(argv=["true"], env={"A": "b"}, stdin=b"in")),
        HostFrame(id=1, credit=4096),
    ]
    for field in HostFrame.DESCRIPTOR.fields:
        if field.message_type:
            frames.append(HostFrame(id=2, **{field.name: {}}))
    stream = b"".join(frame.ByteSize().to_bytes(4) + frame.SerializeToString() for frame in frames)
    writer = LineWriter()
    return [stream, writer.encode(stream[:30]) + writer.encode(b"") + writer.encode(stream[30:])]


def _request(count: int, *, hex_ids: bool = False) -> dict[str, object]:
    values = {
        "gen_ai.operation.name": {"stringValue": "execute_tool"},
        "gen_ai.tool.call.id": {"intValue": "7"},
        "list": {"arrayValue": {"values": [{"doubleValue": 0.5}, {"boolValue": True}]}},
        "map": {"kvlistValue": {"values": [{"key": "k", "value": {"bytesValue": "AQI="}}]}},
    }
    span_id = "000000000000000{}" if hex_ids else "AAAAAAAAA{}A="
    spans = [
        {
            "traceId": "01" * 16 if hex_ids else "AQEBAQEBAQEBAQEBAQEBAQ==",
            "spanId": span_id.format(number + 1),
            "parentSpanId": span_id.format(number),
            "name": "work",
            "startTimeUnixNano": str(number),
            "endTimeUnixNano": "9",
            "status": {"code": 2},
            "attributes": [{"key": key, "value": value} for key, value in values.items()],
        }
        for number in range(count)
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def _crowd() -> ExportTraceServiceRequest:
    """So many spans that some are dropped, in a chain."""
    spans = [
        {"span_id": (n + 1).to_bytes(8), "parent_span_id": n.to_bytes(8), "name": "ab"[n % 9 == 0]}
        for n in range(200)
    ]
    return ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": spans}]}])
