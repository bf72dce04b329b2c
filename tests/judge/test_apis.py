import subprocess
import sys

import pytest

from proveout_common.rpc.faults import Fault
from proveout_judge.target import resolve
from proveout_protos.model_pb2 import JudgeSettings, Usage
from tests.support.judge_server import (
    JudgeServer,
    Response,
    anthropic_message,
    failure,
    openai_completion,
    verdict,
)

KEYS = {"OPENAI_API_KEY": "openai-key-1", "ANTHROPIC_API_KEY": "anthropic-key-1", "MINE": "my-own-key-1\n"}


async def test_an_openai_endpoint_is_asked_for_structured_output(start_judge, server):
    judge = await start_judge(KEYS, api_key_env="MINE")
    judgement = await judge.grade()
    (request,) = server.requests
    assert (request.path, request.headers["authorization"]) == ("/v1/chat/completions", "Bearer my-own-key-1")
    assert request.body["response_format"]["json_schema"]["schema"]["required"] == ["reasoning", "score"]
    assert (request.body["model"], request.body["temperature"]) == ("judge-model", 0)
    assert (judgement.model, judgement.usage) == (
        "judge-model",
        Usage(input=100, cache_read=900, output=200, requests=1),
    )
    assert not judgement.HasField("cost")


async def test_an_anthropic_endpoint_is_asked_for_structured_output(start_judge, server):
    server.script(anthropic_message({"type": "thinking", "thinking": verdict(1)}, verdict(0.5)))
    judge = await start_judge(KEYS, model="claude-haiku-4-5", base_url=server.origin, api_key_env="MINE")
    judgement = await judge.grade()
    (request,) = server.requests
    assert (request.path, request.headers["x-api-key"]) == ("/v1/messages", "my-own-key-1")
    assert request.headers["anthropic-version"] == "2023-06-01"
    assert request.body["output_config"]["format"]["type"] == "json_schema"
    assert request.body["max_tokens"] > 1000
    assert judgement.score == 0.5
    assert judgement.usage == Usage(input=100, cache_read=900, cache_write=0, output=200, requests=1)


async def test_a_vendors_key_is_not_sent_to_another_server_unasked(start_judge, server):
    judge = await start_judge(KEYS)
    assert (await judge.grade()).score == (await judge.grade(api="anthropic")).score == 1
    assert not any("key-1" in str(request.headers) for request in server.requests)


@pytest.mark.parametrize(
    ("variable", "settings", "header", "value"),
    [
        ("OPENAI_BASE_URL", {}, "authorization", "Bearer openai-key-1"),
        ("OPENAI_API_BASE", {"api_key_env": "MINE"}, "authorization", "Bearer my-own-key-1"),
        ("ANTHROPIC_BASE_URL", {"model": "claude-x"}, "x-api-key", "anthropic-key-1"),
        (
            "OPENAI_BASE_URL",
            {"model": "claude-x", "api_key_env": "OPENAI_API_KEY"},
            "authorization",
            "Bearer openai-key-1",
        ),
    ],
)
async def test_the_judge_asks_the_proxy_that_the_environment_names(
    start_judge, server, variable, settings, header, value
):
    # Should the variable be ignored, the request ends at this proxy, and never reaches a vendor.
    environ = KEYS | {variable: server.url, "HTTPS_PROXY": server.origin}
    judge = await start_judge(environ, base_url="", **settings)
    assert (await judge.grade()).score == 1
    assert [request.headers[header] for request in server.requests] == [value]


@pytest.mark.parametrize(
    ("model", "base_url", "url", "variable"),
    [
        ("gpt-5", "", "https://api.openai.com/v1/chat/completions", "OPENAI_API_KEY"),
        ("claude-x", "", "https://api.anthropic.com/v1/messages", "ANTHROPIC_API_KEY"),
        ("m", "https://api.anthropic.com/v1/", "https://api.anthropic.com/v1/messages", "ANTHROPIC_API_KEY"),
        ("m", "https://a.test/anthropic", "https://a.test/anthropic/v1/messages", ""),
        ("claude-x", "https://a.test/api/v1", "https://a.test/api/v1/chat/completions", ""),
        ("m", "https://a.test/d/?api-version=1", "https://a.test/d/chat/completions?api-version=1", ""),
        ("m", "http://[::1]:80/v1/chat/completions", "http://[::1]:80/v1/chat/completions", ""),
    ],
)
def test_the_api_and_the_key_follow_from_the_url_and_the_model(model, base_url, url, variable):
    target = resolve(JudgeSettings(model=model, base_url=base_url), KEYS)
    assert (target.client.url, target.key_variable, target.client.destination.key) == (
        url,
        variable,
        KEYS.get(variable, ""),
    )
    assert "key-1" not in repr(target)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"model": ""}, "`model`"),
        ({"api": "acme"}, "`api`"),
        ({"base_url": "localhost:8080"}, "`base_url`"),
        ({"base_url": "http://localhost:port"}, "`base_url`"),
        ({"base_url": "http://me:sk-pasted@localhost"}, "`base_url`"),
        ({"api_key_env": "sk-pasted-by-mistake"}, "`api_key_env`"),
        ({"max_concurrency": 0}, "`max_concurrency`"),
        ({"requests_per_minute": float("nan")}, "`requests_per_minute`"),
        ({"timeout": -1}, "`timeout`"),
    ],
)
async def test_a_wrong_setting_is_named(judge, settings, named):
    with pytest.raises(Fault) as raised:
        await judge.precheck(**settings)
    assert raised.value.code == "judge-not-configured"
    assert named in str(raised.value)
    assert "sk-pasted" not in str(raised.value)


@pytest.mark.parametrize(
    ("reported", "usage"),
    [
        ({"prompt_tokens": 10, "completion_tokens": 5}, Usage(input=10, output=5, requests=1)),
        ({"prompt_tokens": 10, "prompt_cache_hit_tokens": 4}, Usage(input=6, cache_read=4, requests=1)),
        (
            {"prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 5}},
            Usage(input=1, cache_read=4, cache_write=5, requests=1),
        ),
        *(
            (
                {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": total}
                | {"completion_tokens_details": {"reasoning_tokens": 3}},
                Usage(input=10, output=total - 10, reasoning=3, requests=1),
            )
            for total in (15, 18)
        ),
        ({"prompt_tokens": -1, "completion_tokens": "many", "prompt_tokens_details": None}, Usage()),
    ],
)
async def test_usage_buckets_do_not_overlap(judge, server, reported, usage):
    server.script(openai_completion(verdict(1), usage=reported))
    assert (await judge.grade()).usage == usage


def refusing(is_refused, rejection):
    return lambda request: rejection if is_refused(request.body) else verdict(1)


@pytest.mark.parametrize(
    ("api", "step", "kept"),
    [
        (
            "openai",
            refusing(lambda body: "temperature" in body, failure(400, "'temperature' does not support 0")),
            "response_format",
        ),
        (
            "openai",
            refusing(
                lambda body: body["response_format"]["type"] != "json_object",
                failure(400, "This response_format type is unavailable now"),
            ),
            "response_format",
        ),
        *(
            ("openai", refusing(lambda body: "response_format" in body, rejection), kept)
            for rejection, kept in [
                (failure(400, "response_format is not supported"), "temperature"),
                (failure(500, "failed to parse grammar"), "temperature"),
                (Response(422, b"Unprocessable"), "messages"),
            ]
        ),
        (
            "openai",
            refusing(lambda body: len(body["messages"]) > 1, failure(400, "System role not supported")),
            "response_format",
        ),
        (
            "anthropic",
            refusing(lambda body: "output_config" in body, failure(400, "output_config: not permitted")),
            "temperature",
        ),
        (
            "anthropic",
            refusing(lambda body: body["max_tokens"] > 4096, failure(400, "max_tokens: 16000 > 4096")),
            "output_config",
        ),
    ],
)
async def test_what_a_server_refuses_is_dropped_and_stays_dropped(judge, server, api, step, kept):
    server.script(step)
    assert (await judge.grade("one", api=api)).score == 1
    asked = len(server.requests)
    assert asked > 1
    assert (await judge.grade("two", api=api)).score == 1
    assert len(server.requests) == asked + 1
    assert kept in server.requests[-1].body


async def test_one_bad_request_does_not_turn_structured_output_off(judge, server):
    server.script(failure(400, "No."), failure(400, "No."), verdict(1))
    assert "HTTP 400: No." in (await judge.grade("one")).unavailable
    await judge.grade("two")
    assert "response_format" in server.requests[-1].body


@pytest.mark.parametrize("bypassed", [False, True])
async def test_the_proxy_is_the_one_that_the_projects_variables_name(start_judge, server, bypassed):
    # This machine, under a name that is not loopback, which is never proxied.
    url = server.url.replace("127.0.0.1", "0.0.0.0")
    with JudgeServer() as proxy:
        environ = {"HTTP_PROXY": proxy.origin, "NO_PROXY": "0.0.0.0" if bypassed else ""}
        assert (await (await start_judge(environ, base_url=url)).grade()).score == 1
    assert [one.path for one in proxy.requests] == ([] if bypassed else [f"{url}/chat/completions"])
    assert len(server.requests) == bypassed


def test_starting_the_service_imports_no_http_client():
    code = "import sys, proveout_judge.service as s; s.JudgeService({}, None); print('httpx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
