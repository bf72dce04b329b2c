"""What passes through a gateway arrives as it was sent, and is counted once."""

import asyncio
import gzip
import json
import zlib

import anthropic
import httpx
import openai
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from proveout.testing import HttpError, ModelServer, Say, Tokens, ToolCall
from proveout_common.model_apis.formats.reading import Meter
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT
from tests.support.brokers import eventually
from tests.support.gateways import KEY, buckets, event, open_gateway, raw_upstream

USAGE = Tokens(input=100, cache_read=900, cache_write=50, output=200, reasoning=30)
ANSWER = Say(
    "Let me look, 请稍等.",
    tool_calls=[ToolCall("read", {"path": "a.txt"}), ToolCall("bash", {"command": "ls -la /tmp"})],
    usage=USAGE,
)
PATHS = {"messages": "/v1/messages", "responses": "/v1/responses", "chat": "/v1/chat/completions"}
HELLO = [{"role": "user", "content": "Hello"}]


def post(client, gateway, api, **body):
    headers = {"authorization": f"Bearer {gateway.token}"}
    return client.post(gateway.origin + PATHS[api], json={"model": "m", **body}, headers=headers)


def stream(client, gateway, api):
    headers, body = {"x-api-key": gateway.token}, {"model": "m", "stream": True}
    return client.stream("POST", gateway.origin + PATHS[api], json=body, headers=headers)


async def ask_with_sdk(gateway, api, streamed):
    """The answer's text."""
    if api == "messages":
        async with anthropic.AsyncAnthropic(base_url=gateway.origin, api_key=gateway.token) as sdk:
            request = {"model": "m", "max_tokens": 9, "messages": HELLO}
            if not streamed:
                return (await sdk.messages.create(**request)).content[0].text
            async with sdk.messages.stream(**request) as events:
                return await events.get_final_text()
    async with openai.AsyncOpenAI(base_url=f"{gateway.origin}/v1", api_key=gateway.token) as sdk:
        if api == "responses":
            answer = await sdk.responses.create(model="m", input="Hello", stream=streamed)
            return ([each async for each in answer][-1].response if streamed else answer).output_text
        answer = await sdk.chat.completions.create(model="m", messages=HELLO, stream=streamed)
        if not streamed:
            return answer.choices[0].message.content
        # Indexing fails if the chunk of usage, which was not asked for, gets through.
        return "".join([chunk.choices[0].delta.content or "" async for chunk in answer])


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("api", PATHS)
async def test_a_vendors_sdk_gets_its_answer_and_the_exchange_is_what_was_served(sandbox, api, streamed):
    with ModelServer([ANSWER], api_key=KEY) as server:
        async with open_gateway(sandbox, server.base_url) as gateway:
            assert await ask_with_sdk(gateway, api, streamed) == ANSWER.text
    (exchange,) = gateway.exchanges
    assert (exchange.api, exchange.status, exchange.model, exchange.answer.model) == (api, 200, "m", "m")
    assert buckets(exchange.usage) == vars(USAGE)
    assert not exchange.usage_is_partial and not exchange.HasField("error")
    seen = [ToolCall(call["name"], call["input"], id=call["call_id"]) for call in exchange.answer.calls]
    assert seen == server.tool_calls


async def test_a_chat_stream_that_asks_for_usage_gets_it(sandbox, client):
    with ModelServer([ANSWER]) as server:
        async with open_gateway(sandbox, server.base_url) as gateway:
            response = await post(
                client, gateway, "chat", stream=True, stream_options={"include_usage": True}
            )
    assert '"prompt_tokens": 1050' in response.text


async def test_a_server_that_refuses_stream_options_is_asked_as_the_agent_asked(sandbox, client):
    def answer(request):
        return HttpError(400, "Unknown: stream_options") if "stream_options" in request.body else "Hi"

    with ModelServer(answer) as server:
        async with open_gateway(sandbox, server.base_url) as gateway:
            assert '"Hi"' in (await post(client, gateway, "chat", stream=True)).text
    (exchange,) = gateway.exchanges
    assert exchange.usage_is_partial and not exchange.HasField("usage") and not exchange.HasField("error")


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("api", PATHS)
async def test_a_dropped_answer_breaks_for_the_agent_too_and_is_not_retryable(sandbox, client, api, streamed):
    with ModelServer([Say("Some words that never end", usage=USAGE, drop=True)]) as server:
        async with open_gateway(sandbox, server.base_url) as gateway:
            with pytest.raises(httpx.RemoteProtocolError):
                await post(client, gateway, api, stream=streamed)
            (exchange,) = gateway.exchanges
    assert exchange.error.code == "model-stream-broken" and not exchange.error.failure_class.retryable
    assert exchange.usage_is_partial
    early = {"input": 100, "cache_read": 900, "cache_write": 50, "output": 1}
    assert buckets(exchange.usage) == (early if streamed and api == "messages" else {})


START = event(type="message_start", message={"model": "m", "usage": {"input_tokens": 7, "output_tokens": 1}})


@pytest.mark.parametrize("how", ["the agent hangs up", "the gateway closes"])
async def test_events_pass_as_they_come_and_a_cut_stops_the_model_and_keeps_the_count(sandbox, client, how):
    stopped = asyncio.Event()

    async def answer(request):
        await request.head()
        await request.chunk(START)
        await request.reader.read()
        stopped.set()

    async with raw_upstream(answer) as upstream, open_gateway(sandbox, upstream.origin) as gateway:
        async with stream(client, gateway, "messages") as response:
            pieces = response.aiter_bytes()
            assert await anext(pieces) == START
            if how == "the gateway closes":
                await gateway.close()
        await stopped.wait()
    (exchange,) = gateway.exchanges
    assert exchange.error.code == "model-request-abandoned"
    assert buckets(exchange.usage) == {"input": 7, "output": 1} and exchange.usage_is_partial


async def test_usage_that_follows_the_last_word_is_counted_though_the_agent_left(sandbox, client):
    left = asyncio.Event()

    async def answer(request):
        await request.head()
        await request.chunk(event(choices=[{"delta": {"content": "Hi"}, "finish_reason": "stop"}]))
        await left.wait()
        await request.chunk(event(choices=[], usage={"prompt_tokens": 5, "completion_tokens": 2}))
        await request.chunk(b"data: [DONE]\n\n")

    async with raw_upstream(answer) as upstream, open_gateway(sandbox, upstream.origin) as gateway:
        async with stream(client, gateway, "chat") as response:
            await anext(response.aiter_bytes())
        await sandbox.sh("true")
        left.set()
        await eventually(lambda: gateway.exchanges)
    assert buckets(gateway.exchanges[0].usage) == {"input": 5, "output": 2}
    assert not gateway.exchanges[0].HasField("error")


async def test_an_agent_that_does_not_read_holds_the_upstream_back(sandbox, client):
    piece, total, sent = b": " + b"x" * (2**20 - 4) + b"\n\n", 96, 0
    blocked = asyncio.Event()

    async def answer(request):
        nonlocal sent
        await request.head()
        while sent < total:
            sending = asyncio.ensure_future(request.chunk(piece))
            if not (await asyncio.wait([sending], timeout=0.5))[0]:
                blocked.set()
            await sending
            sent += 1
        await request.chunk(event(type="message_stop"))
        await request.chunk(b"")
        blocked.set()

    async with raw_upstream(answer) as upstream, open_gateway(sandbox, upstream.origin) as gateway:
        async with stream(client, gateway, "messages") as response:
            await blocked.wait()
            assert sent < total / 2
            total = sent + 2
            received = sum([len(data) async for data in response.aiter_bytes()])
        assert received == total * 2**20 + len(event(type="message_stop"))


async def test_the_agent_sees_the_end_only_after_it_is_counted_and_the_next_request_can_be_refused(
    sandbox, client
):
    with ModelServer(lambda request: "Hi") as server:
        async with open_gateway(sandbox, server.base_url) as gateway:
            gateway.listening.clear()
            first = asyncio.create_task(post(client, gateway, "responses", stream=True))
            await eventually(lambda: gateway.responses)
            second = asyncio.create_task(post(client, gateway, "responses"))
            await sandbox.sh("true")
            assert not first.done()
            gateway.stop = True
            gateway.listening.set()
            assert ((await first).status_code, (await second).status_code) == (200, 400)
    assert second.result().headers["x-should-retry"] == "false" and "It is spent." in second.result().text
    assert len(server.requests) == 1


async def test_many_requests_at_once_are_each_counted(sandbox, client):
    with ModelServer(lambda request: Say(request.prompt)) as server:
        async with open_gateway(sandbox, server.base_url) as gateway:
            asking = [post(client, gateway, "responses", input=f"<{n}>", stream=n % 2) for n in range(80)]
            for n, response in enumerate(await asyncio.gather(*asking)):
                assert f"<{n}>" in response.text
    assert sum(exchange.usage.input for exchange in gateway.exchanges) == server.usage.input == 8000


COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}


@pytest.mark.parametrize("encoding", COMPRESSORS)
async def test_compressed_requests_and_responses_are_read(sandbox, client, encoding):
    events = event(choices=[{"finish_reason": "stop"}], usage={"prompt_tokens": 5, "completion_tokens": 2})

    async def answer(request):
        await request.head(headers={"content-encoding": encoding})
        for byte in COMPRESSORS[encoding](events):
            await request.chunk(bytes([byte]))
        await request.chunk(b"")

    async with raw_upstream(answer) as upstream, open_gateway(sandbox, upstream.origin) as gateway:
        response = await client.post(
            gateway.origin + PATHS["chat"],
            content=COMPRESSORS[encoding](b'{"model": "m", "stream": true}'),
            headers={"x-api-key": gateway.token, "content-encoding": encoding},
        )
    assert response.content == events
    assert json.loads(upstream.arrived[0].body)["stream_options"] == {"include_usage": True}
    assert (gateway.exchanges[0].model, gateway.exchanges[0].usage.input) == ("m", 5)


@pytest.mark.parametrize(
    ("error", "code", "retryable", "halts"),
    [
        (HttpError(401), "model-key-rejected", False, True),
        (HttpError(403), "model-key-rejected", False, True),
        (HttpError(429, code="insufficient_quota"), "model-quota-exhausted", False, True),
        (HttpError(400, "Your credit balance is too low."), "model-quota-exhausted", False, True),
        (HttpError(429, headers={"retry-after": "7"}), "model-rate-limited", True, False),
        (HttpError(529), "model-error", True, False),
        (HttpError(400, "prompt is too long"), "model-error", False, False),
        (HttpError(403, code="model_not_found"), "model-error", False, False),
    ],
)
async def test_an_error_reaches_the_agent_and_is_classified(sandbox, client, error, code, retryable, halts):
    with ModelServer([error]) as server:
        async with open_gateway(sandbox, server.base_url) as gateway:
            response = await post(client, gateway, "chat", stream=True)
    (exchange,) = gateway.exchanges
    failure = exchange.error.failure_class
    assert response.status_code == exchange.status == error.status
    assert response.json()["error"]["message"] in exchange.error.message
    assert (exchange.error.code, failure.retryable) == (code, retryable)
    assert (failure.scope == FAILURE_SCOPE_EXPERIMENT) == halts
    assert response.headers.get("retry-after") == error.headers.get("retry-after")
    assert failure.retry_after == float(error.headers.get("retry-after", 0))
    assert not exchange.usage_is_partial


OVERLOADED = event(type="error", error={"type": "overloaded_error", "message": "Overloaded"})
NO_QUOTA = event(
    type="response.failed", response={"error": {"code": "insufficient_quota", "message": "None"}}
)


@pytest.mark.parametrize(
    ("api", "events", "code", "retryable"),
    [
        ("messages", OVERLOADED, "model-error", True),
        ("messages", START + OVERLOADED, "model-error", False),
        ("messages", START, "model-stream-broken", False),
        ("responses", NO_QUOTA, "model-quota-exhausted", False),
    ],
)
async def test_a_stream_that_fails_with_a_status_of_200_is_a_failure(
    sandbox, client, api, events, code, retryable
):
    async def answer(request):
        await request.reply(200, events, {"content-type": "text/event-stream"})

    async with raw_upstream(answer) as upstream, open_gateway(sandbox, upstream.origin) as gateway:
        assert (await post(client, gateway, api, stream=True)).content == events
    (exchange,) = gateway.exchanges
    assert (exchange.error.code, exchange.error.failure_class.retryable) == (code, retryable)


async def test_a_server_that_is_down_is_retryable(sandbox, client, closed_port):
    async with open_gateway(sandbox, f"http://127.0.0.1:{closed_port}") as gateway:
        assert (await post(client, gateway, "chat")).status_code == 502
    (exchange,) = gateway.exchanges
    assert exchange.error.code == "model-unreachable" and exchange.error.failure_class.retryable
    assert not exchange.usage_is_partial


def running_total(output, **more):
    return event(choices=[{"delta": {}, **more}], usage={"prompt_tokens": 7, "completion_tokens": output})


REPEATED_USAGE = {
    "messages": START
    + event(type="message_delta", usage={"input_tokens": 7, "output_tokens": 4})
    + event(type="message_delta", usage={"input_tokens": 0, "output_tokens": 9})
    + event(type="message_stop"),
    "responses": event(type="response.in_progress", response={"usage": {"input_tokens": 7}})
    + event(type="response.completed", response={"usage": {"input_tokens": 7, "output_tokens": 9}}),
    "chat": running_total(1)
    + running_total(4)
    + running_total(9, finish_reason="stop")
    + b"data: [DONE]\n\n",
}


@given(st.sampled_from(list(PATHS)), st.sampled_from([b"\n", b"\r\n"]), st.integers(1, 200), st.booleans())
def test_repeated_usage_counts_once_however_the_stream_is_split(api, newline, size, hide_usage):
    sent = (b": a comment\n\n" + REPEATED_USAGE[api]).replace(b"\n", newline)
    meter = Meter(api, "text/event-stream", hide_usage=hide_usage and api == "chat")
    answer = meter.answer
    passed = b"".join(meter.feed(sent[at : at + size]) for at in range(0, len(sent), size)) + meter.end()
    assert passed == sent
    assert buckets(answer.usage) == {"input": 7, "output": 9} and answer.usage_is_final and answer.ended


NAMES = (
    "type usage message response item output content choices delta tool_calls function index id name error"
)
KINDS = (
    "message_start content_block_start message_delta response.completed response.output_item.done tool_use"
)
ANY_JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from([*KINDS.split(), "function_call", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES.split()), inner),
    max_leaves=12,
)


@given(st.sampled_from(list(PATHS)), st.sampled_from(KINDS.split()), ANY_JSON)
def test_json_of_any_shape_passes_unchanged(api, kind, value):
    body = json.dumps(value | {"type": kind} if isinstance(value, dict) else value).encode()
    for meter, sent in (
        (Meter(api, "application/json"), body),
        (Meter(api, "text/event-stream"), b"data: " + body + b"\n\n"),
    ):
        assert meter.feed(sent) + meter.end() == sent


def test_chat_calls_that_share_an_index_are_told_apart_by_their_ids():
    answer = Meter("chat").answer
    for call_id in "ab":
        call = {"index": 0, "id": call_id, "function": {"name": "f", "arguments": "{}"}}
        answer.take_event({"choices": [{"delta": {"tool_calls": [call]}}]})
    assert [(call["call_id"], call["input"]) for call in answer.calls] == [("a", {}), ("b", {})]
