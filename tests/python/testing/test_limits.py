"""The scripted model's rate limits and queue."""

import asyncio
import json
import math
import subprocess
import sys
import threading
from datetime import UTC, datetime

import anthropic
import httpx
import openai
import pytest

from proveout.testing import Limits, ModelServer, Say, Tokens
from proveout.testing._limits import Limiter

HOUR = 3600
ASKED = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


class Timed:
    """A limiter on a clock that the test moves."""

    def __init__(self, **limits):
        self.now = 0.0
        self.limiter = Limiter(Limits(**limits), lambda: self.now)

    def wait(self, tokens=1):
        return max(level.wait for level in self.limiter.admit(tokens))

    def taken_at(self, now):
        self.now = now
        return sum(not self.wait() for _ in range(200))


def test_a_bucket_starts_full_and_fills_evenly():
    timed = Timed(requests=40, per=1)
    assert [timed.taken_at(now) for now in (0, 0.25, 0.5, 100)] == [40, 10, 10, 40]


def test_a_limit_by_the_minute_with_a_burst_holds_only_that_much():
    timed = Timed(requests=2400, burst=1)
    assert [timed.taken_at(now) for now in (0, 0.5, 100)] == [40, 20, 40]


def test_a_window_is_filled_only_as_the_next_begins():
    timed = Timed(requests=5, per=10, window=True)
    assert [timed.taken_at(now) for now in (3, 12, 13, 41, 42.5, 43)] == [5, 0, 5, 5, 0, 5]


@pytest.mark.parametrize("window", [False, True])
def test_a_client_that_waits_as_long_as_it_is_told_gets_in(window):
    timed = Timed(requests=7, tokens=1000, per=3, window=window)
    for tokens in range(1, 1000, 13):
        if wait := timed.wait(tokens):
            timed.now += wait + 1e-12
            assert timed.wait(tokens) == 0
    assert timed.now > 100


def test_what_was_used_stays_used_when_the_limit_changes():
    timed = Timed(requests=40, per=1)
    assert timed.taken_at(0) == 40
    timed.limiter.change(Limits(requests=20, per=1))
    assert [timed.taken_at(now) for now in (0, 0.5, 100)] == [0, 10, 20]


def test_tokens_beyond_the_estimate_are_owed_and_a_refusal_costs_nothing():
    timed = Timed(tokens=100, requests=2, per=10)
    assert timed.wait(101) == math.inf
    assert timed.wait(10) == 0
    timed.limiter.settle(290)
    assert [timed.wait(10) for _ in range(3)] == [21, 21, 21]


def test_requests_beyond_the_slots_wait_their_turn():
    timed = Timed(slots=2)
    assert [timed.limiter.queue(work) for work in (3, 1, 1, 5, 1)] == [3, 1, 2, 7, 4]
    timed.now = 100
    assert timed.limiter.queue(1) == 1


def test_openais_client_is_told_of_the_limits_and_a_refusal_takes_no_step():
    limits = Limits(requests=10, tokens=1000, per=24 * HOUR, window=True)
    with ModelServer([Say("Hello", usage=Tokens(input=900, output=95))], limits=limits) as server:
        create = openai.OpenAI(base_url=server.base_url, api_key="k", max_retries=0).chat.completions.create
        told = httpx.post(f"{server.base_url}/chat/completions", json=ASKED | {"stream": True}).headers
        with pytest.raises(
            openai.RateLimitError, match=r"tokens per day \(TPD\): Limit 1000, Used 995"
        ) as raised:
            create(**ASKED)
        with pytest.raises(openai.RateLimitError, match="Request too large"):
            create(**ASKED, user="x" * 4000)
        server.limits = None
        assert create(**ASKED).choices[0].message.content == "Hello"
    assert [told[f"x-ratelimit-remaining-{unit}"] for unit in ("requests", "tokens")] == ["9", "5"]
    assert told["x-ratelimit-limit-tokens"] == "1000"
    assert told["x-ratelimit-reset-tokens"].startswith(("24h0m", "23h5"))
    assert (raised.value.type, raised.value.code) == ("tokens", "rate_limit_exceeded")
    assert 23 * HOUR < int(raised.value.response.headers["retry-after"]) <= 24 * HOUR
    assert [request.step for request in server.requests] == [0, None, None, 0]


def test_anthropics_client_is_told_in_anthropics_way():
    with ModelServer(["Hello"], limits=Limits(requests=1, per=HOUR)) as server:
        create = anthropic.Anthropic(base_url=server.origin, api_key="k", max_retries=0).messages.create
        create(**ASKED, max_tokens=9)
        with pytest.raises(anthropic.RateLimitError, match="of 1 requests per hour") as raised:
            create(**ASKED, max_tokens=9)
    headers = raised.value.response.headers
    assert headers["anthropic-ratelimit-requests-remaining"] == "0" and int(headers["retry-after"]) > 3000
    assert datetime.fromisoformat(headers["anthropic-ratelimit-requests-reset"]) > datetime.now(UTC)


def test_without_headers_nothing_tells_of_the_limit():
    with ModelServer(["Hello"], limits=Limits(requests=1, per=HOUR, headers=False)) as server:
        answers = [httpx.post(f"{server.base_url}/chat/completions", json=ASKED) for _ in range(2)]
    assert [answer.status_code for answer in answers] == [200, 429]
    assert {name for answer in answers for name in answer.headers} == {"content-type", "content-length"}
    assert answers[1].json()["error"]["message"] == "Too Many Requests"


async def test_256_requests_are_held_at_once():
    everyone = threading.Barrier(256, timeout=120)

    def answer(request):
        everyone.wait()
        return "Hello"

    async def ask():
        reader, writer = await asyncio.open_connection(url.host, url.port)
        writer.write(b"POST /v1/responses HTTP/1.1\r\nconnection: close\r\ncontent-length: 2\r\n\r\n{}")
        received = await reader.read()
        writer.close()
        return received

    with ModelServer(answer) as server:
        url = httpx.URL(server.origin)
        answers = await asyncio.gather(*(ask() for _ in range(256)))
    assert all(b"Hello" in answer for answer in answers) and server.most_at_once == 256


def test_the_commands_limits_can_be_changed_while_it_runs(tmp_path):
    (tmp_path / "script.json").write_text('["Hello"]')
    limits = json.dumps({"requests": 1, "per": HOUR})
    command = [sys.executable, "-m", "proveout.testing", tmp_path / "script.json", "--limits", limits]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with httpx.Client(base_url=process.stdout.readline().strip()) as client:
                assert [client.post("/responses", json={}).status_code for _ in range(2)] == [200, 429]
                assert "whole number" in client.put("/limits", json={"requests": 0}).text
                assert client.put("/limits", json={"requests": 2, "per": HOUR}).is_success
                assert [client.post("/responses", json={}).status_code for _ in range(2)] == [200, 429]
        finally:
            process.terminate()


@pytest.mark.parametrize(
    "wrong", [{"requests": 0}, {"tokens": 1.5}, {"per": 0}, {"burst": 61}, {"burst": 1, "window": True}]
)
def test_wrong_limits_are_refused(wrong):
    with pytest.raises(ValueError, match="Limits"):
        Limits(**wrong)
