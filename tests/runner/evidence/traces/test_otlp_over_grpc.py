import asyncio

import grpc
import pytest
from h2.connection import H2Connection
from h2.events import ResponseReceived

from proveout_core import MAX_OTLP_PAYLOAD
from tests.support.otlp import connect, payload, span

pytestmark = pytest.mark.slow

TRACES = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


@pytest.fixture
async def channel(attempt):
    async with grpc.aio.insecure_channel(attempt.address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel


async def test_concurrent_calls_large_and_small_share_a_connection(attempt, channel):
    export = channel.unary_unary(TRACES)
    bodies = [payload(span(n, attributes={"a": "x" * 9_000_000 * (n < 3)})) for n in range(1, 141)]
    assert await asyncio.gather(*map(export, bodies)) == [b""] * 140
    assert await attempt.outcome() == (["work"] * 140, [])


async def test_metrics_logs_and_empty_exports_leave_no_mark(attempt, channel):
    for service in ("metrics.v1.MetricsService", "logs.v1.LogsService"):
        export = channel.unary_unary(f"/opentelemetry.proto.collector.{service}/Export")
        assert await export(payload(span(1))) == b""
    assert await channel.unary_unary(TRACES)(b"") == b""
    assert await attempt.outcome() == ([], [])


@pytest.mark.parametrize(
    ("method", "sizes", "compression", "status", "code"),
    [
        (TRACES, [3], None, "INVALID_ARGUMENT", "traces-malformed"),
        (TRACES, [], None, "INVALID_ARGUMENT", "traces-malformed"),
        (TRACES, [0, 0], None, "INVALID_ARGUMENT", "traces-malformed"),
        (TRACES, [MAX_OTLP_PAYLOAD + 1], None, "RESOURCE_EXHAUSTED", "traces-too-large"),
        (TRACES, [MAX_OTLP_PAYLOAD + 1], grpc.Compression.Gzip, "RESOURCE_EXHAUSTED", "traces-too-large"),
        ("/some.Other/Method", [0], None, "UNIMPLEMENTED", "traces-unsupported"),
    ],
    ids=["garbage", "no message", "two messages", "oversized", "bomb", "method"],
)
async def test_a_bad_call_gets_a_status_and_a_warning_and_harms_nothing(
    attempt, method, sizes, compression, status, code
):
    def call():
        with grpc.insecure_channel(attempt.address, [("grpc.enable_http_proxy", 0)]) as channel:
            with pytest.raises(grpc.RpcError) as refused:
                channel.stream_unary(method)(map(bytes, sizes), compression=compression)
            channel.unary_unary(TRACES)(payload(span(1, "after")))
            return refused.value

    refusal = await asyncio.to_thread(call)
    evidence = await attempt.finish()
    assert refusal.code().name == status
    assert [(warning.code, warning.message) for warning in evidence.warnings] == [(code, refusal.details())]
    assert [one.name for one in evidence.spans] == ["after"]


@pytest.mark.parametrize("how", ["reset", "hang up"])
async def test_a_call_that_is_given_up_is_reported(attempt, how):
    client = H2Connection()
    client.initiate_connection()
    headers = [(":method", "POST"), (":scheme", "http"), (":authority", "receiver"), (":path", TRACES)]
    client.send_headers(1, [*headers, ("content-type", "application/grpc")])
    client.send_data(1, b"\0\0\0\1\0part")
    if how == "reset":
        client.reset_stream(1)
    reader, writer = await connect(attempt.address)
    writer.write(client.data_to_send())
    writer.write_eof()
    assert not any(isinstance(event, ResponseReceived) for event in client.receive_data(await reader.read()))
    writer.close()
    assert await attempt.outcome() == ([], ["traces-malformed"])


async def test_broken_http2_ends_the_connection(attempt):
    reader, writer = await connect(attempt.address)
    data_on_stream_zero = b"\0\0\1\0\0\0\0\0\0x"
    writer.write(PREFACE + data_on_stream_zero)
    await reader.read()
    writer.close()
    assert await attempt.outcome() == ([], ["traces-malformed"])
