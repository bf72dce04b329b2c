"""Decoding and selecting 100,000 spans, beside opentelemetry-proto decoding them into dicts."""

import random
import timeit
from collections.abc import Callable
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from proveout_core import SpanPool, decode_spans

SPANS = 100_000
TARGET = 15
TRACE = bytes(range(1, 17))
OPERATIONS = ["chat", "execute_tool", "invoke_agent", *["read_config"] * 7]


def payload() -> bytes:
    """One trace, a random tree. Three spans in ten have a kind, so every step of selection has work."""
    chance = random.Random(0)
    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    for number in range(1, SPANS + 1):
        operation = chance.choice(OPERATIONS)
        start = 1_700_000_000 * 10**9 + number * 1000
        span = spans.add(
            trace_id=TRACE,
            span_id=number.to_bytes(8),
            parent_span_id=chance.randrange(number).to_bytes(8),
            name=f"{operation} {number % 50}",
            start_time_unix_nano=start,
            end_time_unix_nano=start + chance.randrange(10**9),
        )
        span.attributes.add(key="gen_ai.operation.name").value.string_value = operation
        span.attributes.add(key="gen_ai.usage.input_tokens").value.int_value = chance.randrange(10_000)
        for index in range(6):
            span.attributes.add(key=f"app.detail.{index}").value.string_value = chance.randbytes(28).hex()
    return request.SerializeToString()


def with_proveout(data: bytes) -> int:
    pool = SpanPool(1 << 30)
    for batch in decode_spans(data, prefix=TRACE[:6]).values():
        pool.add(batch)
    assert pool.received == SPANS
    return len(pool.select())


def with_opentelemetry_proto(data: bytes) -> int:
    """It only decodes: selection would be extra."""
    spans: list[dict[str, Any]] = [
        {
            "trace_id": span.trace_id.hex(),
            "span_id": span.span_id.hex(),
            "parent_id": span.parent_span_id.hex(),
            "name": span.name,
            "start": span.start_time_unix_nano,
            "end": span.end_time_unix_nano,
            "attributes": {pair.key: plain(pair.value) for pair in span.attributes},
        }
        for resource in ExportTraceServiceRequest.FromString(data).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]
    return len(spans)


def plain(value: Any) -> object:
    return getattr(value, value.WhichOneof("value"))


def fastest(work: Callable[[], object]) -> float:
    """timeit turns the garbage collector off, which favours the peer."""
    return min(timeit.repeat(work, number=1, repeat=3))


def main() -> None:
    data = payload()
    kept = with_proveout(data)
    own, peer = fastest(lambda: with_proveout(data)), fastest(lambda: with_opentelemetry_proto(data))
    print(f"{SPANS:,} spans of 8 attributes, {len(data) / 1e6:.0f} MB, {kept:,} kept; the fastest of 3")
    print(f"{'proveout':>12}{'opentelemetry-proto':>22}{'ratio':>9}{'target':>9}")
    print(f"{own * 1e3:9.1f} ms{peer * 1e3:19.1f} ms{peer / own:8.1f}x{TARGET:8}x")


if __name__ == "__main__":
    main()
