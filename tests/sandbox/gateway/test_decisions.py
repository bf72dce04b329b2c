"""The gateway does as the runner decides: it holds a request, sends it again, or replays an answer."""

import asyncio

import pytest

from proveout.testing import HttpError, ModelServer, Say, ToolCall
from tests.support.brokers import eventually
from tests.support.gateways import event, open_gateway, raw_upstream

ANSWER = Say("Let me look.", tool_calls=[ToolCall("read", {"path": "a.txt"})])
PATHS = ["/v1/messages", "/v1/responses", "/v1/chat/completions"]


class SendsAgain:
    """A pace that holds requests while `is_open` is cleared, and has each rate limit sent again."""

    def __init__(self):
        self.is_open = asyncio.Event()
        self.is_open.set()
        self.waiting = 0

    async def admit(self, *_):
        self.waiting += 1
        await self.is_open.wait()
        return self

    def end(self, response, usage):
        return response.status == 429


class Remembers:
    def __init__(self):
        self.answers = {}

    async def look_up(self, request, *_):
        return self.answers.get(request.body)

    def keep(self, request, response, *_, **__):
        self.answers[request.body] = response


def post(client, gateway, path, **body):
    return client.post(
        gateway.origin + path, json={"model": "m", **body}, headers={"x-api-key": gateway.token}
    )


@pytest.mark.parametrize("path", PATHS)
async def test_the_agent_never_sees_a_rate_limit_that_is_waited_out(sandbox, client, path):
    with ModelServer([HttpError(429, times=3), ANSWER]) as server:
        async with open_gateway(sandbox, server.base_url, pacing=SendsAgain()) as gateway:
            response = await post(client, gateway, path, stream=True)
    assert response.status_code == 200 and "a.txt" in response.text and len(server.requests) == 4
    assert [(one.status, one.HasField("error")) for one in gateway.exchanges] == [(200, False)]


LIMITED = {"code": "rate_limit_exceeded", "message": "Please try again in 5ms."}


@pytest.mark.parametrize(
    "first",
    [
        event(type="response.created", response={})
        + event(type="response.failed", response={"error": LIMITED}),
        b'{"error": {"code": 429, "message": "Slow down."}}',
    ],
)
async def test_nor_one_that_comes_with_a_status_of_success(sandbox, client, first):
    last = event(type="response.completed", response={"output": []})
    bodies = [first, last]

    async def answer(request):
        await request.reply(200, bodies.pop(0), {"content-type": "text/event-stream"})

    async with (
        raw_upstream(answer) as upstream,
        open_gateway(sandbox, upstream.origin, pacing=SendsAgain()) as gateway,
    ):
        assert (await post(client, gateway, "/v1/responses", stream=True)).content == last


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("path", PATHS)
async def test_a_recalled_answer_is_replayed_byte_for_byte(sandbox, client, path, streamed):
    with ModelServer([ANSWER]) as server:
        async with open_gateway(sandbox, server.base_url, recall=Remembers()) as gateway:
            live, replayed = [await post(client, gateway, path, stream=streamed) for _ in range(2)]
    assert len(server.requests) == 1 and replayed.content == live.content
    assert replayed.headers["content-type"] == live.headers["content-type"]
    assert [(one.recalled, one.usage.output) for one in gateway.exchanges] == [(False, 20), (True, 20)]


async def test_a_request_that_is_given_up_while_it_waits_is_never_sent_and_costs_nothing(sandbox, client):
    pacing = SendsAgain()
    pacing.is_open.clear()
    with ModelServer([ANSWER]) as server:
        async with open_gateway(sandbox, server.base_url, pacing=pacing) as gateway:
            asking = asyncio.create_task(post(client, gateway, PATHS[0]))
            await eventually(lambda: pacing.waiting)
            asking.cancel()
            await eventually(lambda: gateway.exchanges)
            pacing.is_open.set()
            assert (await post(client, gateway, PATHS[0])).status_code == 200
    given_up, _ = gateway.exchanges
    assert given_up.error.code == "model-request-abandoned" and not given_up.usage_is_partial
    assert len(server.requests) == 1
