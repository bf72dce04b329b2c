import asyncio
import json

import grpc
import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

EXPORTERS = {
    "http": lambda url: HttpExporter(f"{url}/v1/traces"),
    "http gzip": lambda url: HttpExporter(f"{url}/v1/traces", compression=Compression.Gzip),
    "http deflate": lambda url: HttpExporter(f"{url}/v1/traces", compression=Compression.Deflate),
    "grpc": lambda url: GrpcExporter(url),
    "grpc gzip": lambda url: GrpcExporter(url, compression=grpc.Compression.Gzip),
    "grpc deflate": lambda url: GrpcExporter(url, compression=grpc.Compression.Deflate),
}
ATTRIBUTES = {"gen_ai.operation.name": "chat", "tokens": 12, "stops": ["a", "b"], "prompt": "ü" * 5000}


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("port", ["the attempt's", "the run's"])
async def test_the_sdks_spans_arrive_whole(router, attempt, free_address, exporter, port):
    url = attempt.url
    if port == "the run's":
        await router.listen(free_address)
        url = f"http://{free_address}"

    def agent():
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(EXPORTERS[exporter](url)))
        tracer = provider.get_tracer("agent")
        parent = TraceContextTextMapPropagator().extract({"traceparent": attempt.traces.traceparent})
        with (
            tracer.start_as_current_span(
                "turn", parent, attributes={"gen_ai.operation.name": "invoke_agent"}
            ),
            tracer.start_as_current_span("request", attributes=ATTRIBUTES) as request,
        ):
            request.set_status(trace.StatusCode.ERROR)
        provider.shutdown()

    await asyncio.to_thread(agent)
    evidence = await attempt.finish()

    turn, request = evidence.spans
    assert f"00-{turn.trace_id}-{turn.parent_id}-01" == attempt.traces.traceparent
    assert (turn.name, turn.kind, turn.failed) == ("turn", "turn", False)
    assert (request.kind, request.failed, request.parent_id) == ("model", True, turn.span_id)
    assert json.loads(request.attributes_json) == ATTRIBUTES
    assert (evidence.spans_received, list(evidence.warnings)) == (2, [])
