import asyncio
import gzip
import http.client

import pytest
from google.rpc.status_pb2 import Status

from proveout_core import MAX_OTLP_PAYLOAD
from proveout_protos.model_pb2 import TunnelFrame
from tests.support.otlp import as_json, connect, head, payload, post, request, span, whole_request

pytestmark = pytest.mark.slow

OK = b"HTTP/1.1 200 "
JSON = {"content-type": "application/json; charset=utf-8"}
GZIP = {"content-encoding": "gzip"}


async def test_each_encoding_is_answered_in_kind(attempt):
    async def in_chunks():
        for byte in payload(span(4, "chunked")):
            yield bytes([byte])

    binary = await post(attempt.url, payload(span(1, "protobuf")))
    text = await post(attempt.url, as_json(request(span(2, "json"))), headers=JSON)
    await post(attempt.url, gzip.compress(as_json(request(span(3, "gzip")))), headers=JSON | GZIP)
    await post(attempt.url, in_chunks(), path="//v1/traces?key=1")

    assert (binary.status_code, binary.content) == (200, b"")
    assert binary.headers["content-type"] == "application/x-protobuf"
    assert (text.status_code, text.json(), text.headers["content-type"]) == (200, {}, "application/json")
    assert await attempt.outcome() == (["protobuf", "json", "gzip", "chunked"], [])


async def test_metrics_logs_probes_and_empty_exports_leave_no_mark(attempt):
    for path in ("/v1/metrics", "/v1/logs"):
        assert (await post(attempt.url, payload(span(1)), path=path)).status_code == 200
    assert (await post(attempt.url, b"")).status_code == 200
    reader, writer = await connect(attempt.address)
    writer.write(b"HEAD / HTTP/1.0\r\n\r\n")
    assert (await reader.read()).startswith(b"HTTP/1.1 405 ")
    writer.close()
    assert await attempt.outcome() == ([], [])


@pytest.mark.parametrize(
    ("body", "options", "status", "code", "says"),
    [
        (b"\xff\xff", {}, 400, "traces-malformed", "not valid OTLP"),
        (b"plain", {"headers": GZIP}, 400, "traces-malformed", "decompressed"),
        (gzip.compress(bytes(2**20)) * 65, {"headers": GZIP}, 413, "traces-too-large", "64 MiB"),
        (b"x", {"path": "/"}, 404, "traces-unsupported", "send spans to /v1/traces"),
        (b"x", {"headers": {"content-type": "text/html"}}, 415, "traces-unsupported", "'text/html'"),
        (b"x", {"headers": {"content-encoding": "zstd"}}, 415, "traces-unsupported", "'zstd'"),
    ],
    ids=["garbage", "not gzip", "bomb", "path", "type", "compression"],
)
async def test_a_bad_export_gets_a_4xx_and_one_warning_and_harms_nothing(
    attempt, body, options, status, code, says
):
    await post(attempt.url, payload(span(1, "before")))
    await post(attempt.url, body, **options)
    response = await post(attempt.url, body, **options)
    await post(attempt.url, payload(span(2, "after")))

    evidence = await attempt.finish()
    (warning,) = evidence.warnings
    assert (response.status_code, warning.code) == (status, code)
    assert says in warning.message
    assert Status.FromString(response.content).message == warning.message
    assert [one.name for one in evidence.spans] == ["before", "after"]


async def test_malformed_json_is_explained_in_json(attempt):
    response = await post(attempt.url, b'{"resourceSpans": 7}', headers=JSON)
    assert response.status_code == 400
    assert "expected an array at line 1" in response.json()["message"]


@pytest.mark.parametrize(("path", "chunked"), [("traces", False), ("traces", True), ("logs", True)])
async def test_a_client_that_sends_an_oversized_body_whole_still_reads_its_413(attempt, path, chunked):
    def upload():
        connection = http.client.HTTPConnection(attempt.address, timeout=60)
        headers = {"content-type": "application/x-protobuf"}
        if not chunked:
            headers["content-length"] = str(150 * 2**20)
        connection.request("POST", f"/v1/{path}", (bytes(2**20) for _ in range(150)), headers)
        with connection.getresponse() as response:
            return response.status

    assert await asyncio.to_thread(upload) == 413
    assert (await post(attempt.url, payload(span(1)))).status_code == 200
    assert await attempt.outcome() == (["work"], ["traces-too-large"])


async def test_a_client_that_expects_100_is_told_whether_to_go_on(attempt):
    body = payload(span(1))
    reader, writer = await connect(attempt.address)
    writer.write(head(f"Content-Length: {len(body)}", "Expect: 100-continue"))
    assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 100 ")
    writer.write(body)
    assert (await reader.readuntil(b"\r\n\r\n")).startswith(OK)
    writer.write(head(f"Content-Length: {MAX_OTLP_PAYLOAD + 1}", "Expect: 100-continue"))
    assert (await reader.read()).startswith(b"HTTP/1.1 413 ")
    writer.close()


async def test_pipelined_requests_are_all_answered_after_the_client_has_ended(attempt):
    reader, writer = await connect(attempt.address)
    upgrade = ("Connection: Upgrade", "Upgrade: h2c")
    bodies = [payload(span(1, "first")), b"\xff", payload(span(2, "second"))]
    writer.write(b"".join(whole_request(body, *upgrade) for body in bodies))
    writer.write_eof()
    statuses = [answer[:3] for answer in (await reader.read()).split(b"HTTP/1.1 ")[1:]]
    writer.close()
    assert statuses == [b"200", b"400", b"200"]
    assert await attempt.outcome() == (["first", "second"], ["traces-malformed"])


@pytest.mark.parametrize(
    "sent",
    [
        b"nonsense\r\n\r\n",
        head("Content-Length: 100") + b"cut short",
        head("Transfer-Encoding: chunked") + b"not a size\r\n",
        b"POST /v1/traces HTTP/1.1\r\nEndless: " + b"x" * 1_000_000,
    ],
    ids=["nonsense", "cut short", "bad chunk", "endless header"],
)
async def test_broken_http_gets_a_400(attempt, sent):
    reader, writer = await connect(attempt.address)
    writer.write(sent)
    writer.write_eof()
    assert (await reader.read()).startswith(b"HTTP/1.1 400 ")
    writer.close()
    assert await attempt.outcome() == ([], ["traces-malformed"])


async def test_an_exporter_that_tries_tls_is_told_so(attempt):
    with pytest.raises(OSError):
        await asyncio.open_connection(*attempt.address.split(":"), ssl=True)
    (warning,) = (await attempt.finish()).warnings
    assert "TLS" in warning.message


async def test_tunnels_keep_apart_their_connections_however_frames_are_cut(attempt):
    sent = {origin: whole_request(payload(span(1, origin))) for origin in ("one", "two")}
    replies = {origin: asyncio.Queue() for origin in sent}
    for at in range(len(sent["one"])):
        for origin, data in sent.items():
            frame = TunnelFrame(connection=1, data=data[at : at + 1])
            attempt.traces.feed(origin, frame, replies[origin].put_nowait)
    for queue in replies.values():
        assert (await queue.get()).data.startswith(OK)
    assert await attempt.outcome() == (["one", "two"], [])


async def test_unfinished_bodies_share_a_bound_and_give_it_back(attempt):
    replies = asyncio.Queue()

    def feed(connection, data=b"", end=False):
        frame = TunnelFrame(connection=connection, data=data, end=end)
        attempt.traces.feed("sandbox", frame, replies.put_nowait)

    for connection in (1, 2, 3):
        feed(connection, head(f"Content-Length: {MAX_OTLP_PAYLOAD}"))
        for _ in range(50):
            feed(connection, bytes(2**20))
    refusal = replies.get_nowait()
    assert (refusal.connection, refusal.data[:13]) == (3, b"HTTP/1.1 429 ")

    feed(1, end=True)
    feed(2, end=True)
    assert (await post(attempt.url, payload(span(1, attributes={"a": "x" * 40 * 2**20})))).status_code == 200


async def test_connections_are_limited_and_those_that_ended_do_not_count(attempt):
    ended = []

    def feed(connection, end=False):
        frame = TunnelFrame(connection=connection, end=end)
        attempt.traces.feed("sandbox", frame, lambda reply: ended.append(reply.connection))

    for connection in range(257):
        feed(connection)
    assert ended == [256]
    for connection in range(257):
        feed(connection, end=True)
    assert (await post(attempt.url, payload(span(1)))).status_code == 200
    assert await attempt.outcome() == (["work"], ["traces-busy"])


async def test_an_attempt_that_is_full_keeps_what_it_has(attempt):
    noise = {"text": "x" * 50 * 2**20}
    bodies = [payload(span(number, attributes=noise)) for number in (1, 2, 3)]
    bodies.append(
        payload(*(span(n, "model", attributes={"gen_ai.request.model": "m"}) for n in range(4, 200)))
    )
    assert [(await post(attempt.url, body)).status_code for body in bodies] == [200, 200, 413, 200]
    evidence = await attempt.finish()
    assert (evidence.spans_received, len(evidence.spans)) == (198, 196)
    assert "more than 128 MiB" in evidence.warnings[0].message


async def test_a_closed_port_ends_its_connections_and_takes_no_more(attempt):
    reader, writer = await connect(attempt.address)
    writer.write(whole_request(b""))
    await reader.readuntil(b"\r\n\r\n")
    attempt.port.close()
    assert await reader.read() == b""
    writer.close()
    attempt.port.feed(TunnelFrame(connection=1, data=b"late"))
    with pytest.raises(ConnectionError):
        await connect(attempt.address)
