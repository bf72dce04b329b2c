"""A gateway leads to one upstream's model endpoints, for one token, and gives nothing of the key back."""

import asyncio
import gzip
import json
import ssl
import subprocess
from urllib.parse import quote

import grpc
import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proveout_common.rpc.faults import Fault
from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox.gateway.admission import LARGEST_REQUEST
from proveout_sandbox.gateway.forwarding import Scrubber
from tests.support.brokers import broker_environ, eventually, running_broker
from tests.support.bubblewrap import WITHOUT_ISOLATION
from tests.support.gateways import KEY, KEY_VARIABLE, open_gateway, raw_upstream

CHAT = "/v1/chat/completions"


async def fine(request):
    await request.reply(200, {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1}})


@pytest.fixture
async def upstream():
    async with raw_upstream(fine) as upstream:
        yield upstream


@pytest.fixture
async def other():
    """A second server, which nothing may reach."""
    async with raw_upstream(fine) as other:
        yield other
    assert other.connections == 0


@pytest.fixture
async def gateway(sandbox, upstream):
    async with open_gateway(sandbox, f"{upstream.origin}/base/v1?tenant=7") as gateway:
        yield gateway


async def send(gateway, line, *headers, body=b"{}", token=None):
    """Sends a request as it is written, and returns all of the response."""
    fields = {"host": "gateway", "authorization": f"Bearer {token or gateway.token}", "connection": "close"}
    fields |= {"content-length": len(body)} | dict(header.split(": ", 1) for header in headers)
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    reader, writer = await asyncio.open_connection("127.0.0.1", gateway.port)
    writer.write(f"{line} HTTP/1.1\r\n{head}\r\n".encode() + body)
    response = await reader.read()
    writer.close()
    return response


def status(response):
    return int(response.split()[1])


async def test_no_other_host_or_endpoint_is_reached(gateway, upstream, other):
    host = other.origin.removeprefix("http://")
    lines = [
        f"POST {other.origin}{CHAT}",
        f"POST //{host}{CHAT}",
        f"POST @{host}{CHAT}",
        f"CONNECT {host}",
        f"POST {CHAT}/../../files",
        f"POST /v1/files/..{CHAT}",
        "POST /v1/files",
        "POST /v1/messages/batches",
        f"GET {CHAT}",
        "GET /v1/responses/resp_1",
        "GET /v1/models/..",
        "GET /v1/models/%2e%2e%2ffiles",
        "GET /v1/models/a/../../files",
        "DELETE /v1/models/mine",
        "HEAD /",
        "POST /v1beta/models/m:generateContent",
        "POST /model/m/converse",
        "POST /openai/deployments/m/chat/completions",
    ]
    assert [status(await send(gateway, line)) for line in lines] == [404] * len(lines)
    assert upstream.connections == 0
    await gateway.close()
    assert "POST /v1/files. Only the model's endpoints" in "".join(gateway.refused)


async def test_only_known_headers_and_parameters_pass_and_none_chooses_the_host(gateway, upstream, other):
    routing = [f"{name}: {other.origin}" for name in ("x-forwarded-host", "x-portkey-custom-host", "cookie")]
    host = f"host: {other.origin.removeprefix('http://')}"
    line = f"POST /v1/messages?beta=true&tenant=8&api_base={other.origin}"
    response = await send(
        gateway,
        line,
        host,
        *routing,
        "upgrade: h2c",
        "anthropic-beta: tools",
        "x-api-key: x",
        "anthropic-workspace-id: w1",
    )
    (arrived,) = upstream.arrived
    assert status(response) == 200 and arrived.target == "/base/v1/messages?tenant=7&beta=true"
    assert arrived.headers.pop("x-proveout-sandbox")
    assert arrived.headers == {
        "host": upstream.origin.removeprefix("http://"),
        "authorization": f"Bearer {KEY}",
        "anthropic-beta": "tools",
        "anthropic-workspace-id": "w1",
        "accept-encoding": "identity",
        "content-type": "application/json",
        "content-length": "2",
    }


async def test_free_endpoints_pass_and_are_not_counted(gateway, upstream):
    for line in ("GET /v1/models", "GET /v1/models/gpt-5.5", "POST /v1/messages/count_tokens"):
        assert status(await send(gateway, line)) == 200
    assert len(upstream.arrived) == 3 and not gateway.exchanges


async def test_a_redirect_is_neither_followed_nor_passed_on(sandbox, other):
    async def redirect(request):
        await request.reply(307, b"moved", {"location": other.origin + CHAT})

    async with raw_upstream(redirect) as upstream, open_gateway(sandbox, upstream.origin) as gateway:
        response = await send(gateway, f"POST {CHAT}")
    assert status(response) == 502 and other.origin.encode() not in response
    assert "redirect" in gateway.exchanges[0].error.message


async def test_what_cannot_be_metered_or_held_is_refused_and_the_gateway_goes_on(gateway, upstream):
    line, bomb = f"POST {CHAT}", gzip.compress(bytes(LARGEST_REQUEST + 1), 1)
    refusals = [
        await send(gateway, line, "upgrade: websocket", "sec-websocket-key: eA=="),
        await send(gateway, line, f"content-length: {LARGEST_REQUEST + 1}"),
        await send(gateway, line, "content-encoding: gzip", body=bomb),
        await send(gateway, line, "content-encoding: gzip"),
        await send(gateway, line, "content-encoding: br"),
        await send(gateway, line, body=b"[" * 100_000),
        await send(gateway, "POST /v1/responses", body=b'{"background": true}'),
        await send(gateway, "not http at all"),
    ]
    assert list(map(status, refusals)) == [426, 413, 413, 400, 415, 400, 400, 400]
    assert upstream.connections == 0
    assert status(await send(gateway, line)) == 200


async def test_a_large_request_passes_whole_after_100_continue(gateway, upstream):
    body = json.dumps({"input": "x" * 5_000_000}).encode()
    response = await send(gateway, "POST /v1/responses", "expect: 100-continue", body=body)
    assert response.startswith(b"HTTP/1.1 100") and b"HTTP/1.1 200" in response
    assert upstream.arrived[0].body == body


async def test_a_token_is_good_for_its_own_gateway_and_dies_with_it(sandbox, gateway, upstream):
    async with open_gateway(sandbox, upstream.origin) as second:
        for token in (second.token, KEY, gateway.token[:-1]):
            assert status(await send(gateway, f"POST {CHAT}", token=token)) == 401
        reader, writer = await asyncio.open_connection("127.0.0.1", second.port)
        await sandbox.sh("true")
    assert await reader.read() == b""
    writer.close()
    assert upstream.connections == 0


async def test_a_lost_sandbox_ends_the_request_under_way_and_reports_it(broker):
    ended = asyncio.Event()

    async def think(request):
        await request.reader.read()
        ended.set()

    sandbox = await broker.open(SandboxSettings(provider="local", allow_unisolated=True))
    async with raw_upstream(think) as upstream:
        with pytest.raises(grpc.RpcError) as raised:
            async with open_gateway(sandbox, upstream.origin) as gateway:
                sending = asyncio.create_task(send(gateway, f"POST {CHAT}"))
                await eventually(lambda: upstream.arrived)
                await sandbox.destroy()
                await ended.wait()
                await sending
    assert Fault.from_rpc(raised.value, "sandbox").code == "sandbox-lost"
    assert [exchange.usage_is_partial for exchange in gateway.exchanges] == [True]


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("code", [200, 401, 500])
async def test_an_upstream_that_echoes_the_key_does_not_give_it_away(sandbox, client, code, compressed):
    escaped = KEY.replace("/", "\\/")
    body = f'{{"error": {{"message": "bad {KEY} {escaped} {quote(KEY, safe="")}"}}}}'.encode()

    async def echo(request):
        headers = {
            "content-type": "application/json",
            "x-seen": request.headers["x-api-key"],
            "set-cookie": "a=b",
        }
        await request.head(code, headers | ({"content-encoding": "gzip"} if compressed else {}))
        for byte in gzip.compress(body) if compressed else body:
            await request.chunk(bytes([byte]))
        await request.chunk(b"")

    async with raw_upstream(echo) as upstream, open_gateway(sandbox, upstream.origin) as gateway:
        response = await client.post(gateway.origin + CHAT, json={}, headers={"x-api-key": gateway.token})
    assert response.json() == {"error": {"message": "bad [masked] [masked] [masked]"}}
    assert response.headers["x-seen"] == "[masked]" and "set-cookie" not in response.headers
    assert "bad [masked] [masked] [masked]" in gateway.exchanges[0].error.message


@pytest.mark.parametrize("code", [200, 500])
async def test_a_body_that_cannot_be_searched_for_the_key_is_not_passed_on(sandbox, code):
    async def answer(request):
        await request.reply(code, b"opaque", {"content-encoding": "compress"})

    async with raw_upstream(answer) as upstream, open_gateway(sandbox, upstream.origin) as gateway:
        response = await send(gateway, f"POST {CHAT}")
    assert status(response) >= 500 and b"opaque" not in response


@given(st.lists(st.sampled_from([KEY, KEY[:9], KEY[:-1], "s", "\n"])), st.integers(1, 60))
def test_the_key_is_scrubbed_wherever_a_stream_is_split(parts, size):
    sent, scrubber = "".join(parts).encode(), Scrubber(KEY)
    passed = b"".join(scrubber.feed(sent[at : at + size]) for at in range(0, len(sent), size))
    assert passed + scrubber.end() == sent.replace(KEY.encode(), b"[masked]")


def test_a_placeholder_of_a_key_does_not_rewrite_the_models_words():
    assert Scrubber("lm-studio", is_answer=True).whole(b"Try lm-studio") == b"Try lm-studio"


async def test_https_is_verified_against_the_brokers_authorities(sandbox, client, tmp_path):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=model"
    )
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run([*command.split(), *files.split()], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    environ = broker_environ(tmp_path, SSL_CERT_FILE=str(tmp_path / "cert.pem"), **{KEY_VARIABLE: KEY})
    environ |= WITHOUT_ISOLATION
    async with (
        raw_upstream(fine, ssl=context) as upstream,
        running_broker(environ) as broker,
        broker.sandbox(SandboxSettings(provider="local", allow_unisolated=True)) as trusting,
    ):
        for where, expected, arrived in (
            (sandbox, httpx.codes.BAD_GATEWAY, 0),
            (trusting, httpx.codes.OK, 1),
        ):
            async with open_gateway(where, upstream.origin) as gateway:
                assert status(await send(gateway, f"POST {CHAT}")) == expected
            assert len(upstream.arrived) == arrived
