import asyncio
import socket
import threading
import time

import grpc
import pytest

from proveout_common.rpc.faults import Fault
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT
from tests.support.judge_server import HANG_UP, Response, failure, openai_completion, verdict

pytestmark = pytest.mark.slow

KEY = "sk-judge-0123456789abcdef"
NOW = {"retry-after": "0"}

HALTS = [
    (failure(401, f"Incorrect API key provided: {KEY}"), "judge-key-rejected"),
    (failure(403, "Forbidden"), "judge-key-rejected"),
    (Response(400, [{"error": {"message": "API key not valid.", "code": 400}}]), "judge-key-rejected"),
    (failure(429, "No.", {"retry-after": "1"}, type="insufficient_quota"), "judge-quota-empty"),
    (failure(429, "You exceeded your current quota."), "judge-quota-empty"),
    (failure(429, "No.", code="project_spend_limit_exceeded"), "judge-quota-empty"),
    (failure(429, "No.", details={"error_code": "enforced_spend_limit_reached"}), "judge-quota-empty"),
    (failure(400, "Your credit balance is too low to access the API."), "judge-quota-empty"),
    (failure(402), "judge-quota-empty"),
    (failure(200, code=402), "judge-quota-empty"),
    (failure(404, "model: judge-model", type="not_found_error"), "judge-model-unknown"),
    (failure(403, "No access.", code="model_not_found"), "judge-model-unknown"),
    (failure(400, "judge-model is not a valid model ID"), "judge-model-unknown"),
]


@pytest.mark.parametrize(("response", "code"), HALTS)
@pytest.mark.parametrize("call", ["precheck", "grade"])
async def test_what_no_retry_can_mend_halts_the_experiment(start_judge, server, call, response, code):
    judge = await start_judge({"KEY": KEY}, api_key_env="KEY")
    server.probe = response
    server.script(response)
    with pytest.raises(Fault) as raised:
        await getattr(judge, call)()
    fault = raised.value
    assert (fault.code, fault.status) == (code, grpc.StatusCode.FAILED_PRECONDITION)
    assert fault.error.failure_class.scope == FAILURE_SCOPE_EXPERIMENT
    assert not fault.error.failure_class.retryable
    assert server.origin in str(fault)
    assert KEY not in str(fault)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("environ", "code"),
    [
        ({}, "judge-key-missing"),
        ({"KEY": " "}, "judge-key-missing"),
        ({"KEY": "s3\ncr3t"}, "judge-key-rejected"),
    ],
)
async def test_a_missing_or_malformed_key_is_named_without_a_request(start_judge, server, environ, code):
    judge = await start_judge(environ, api_key_env="KEY")
    with pytest.raises(Fault, match="KEY") as raised:
        await judge.precheck()
    assert raised.value.code == code
    assert "cr3t" not in str(raised.value)
    assert not server.requests


async def test_a_server_that_wants_a_key_when_none_is_named_says_so(judge, server):
    server.probe = failure(401)
    with pytest.raises(Fault, match="api_key_env") as raised:
        await judge.precheck()
    assert raised.value.code == "judge-key-missing"


async def test_the_precheck_is_one_small_request(judge, server):
    server.probe = openai_completion("", "length")
    await judge.precheck()
    (request,) = server.requests
    assert request.body["max_tokens"] == 16
    assert len(str(request.body["messages"])) < 150


async def test_the_precheck_passes_a_reasoning_model_and_learns_its_ways(judge, server):
    def reasoning_model(request):
        if "max_tokens" in request.body:
            return failure(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if "temperature" in request.body:
            return failure(400, "Unsupported value: 'temperature' does not support 0 with this model.")
        if request.is_probe:
            return failure(400, "Could not finish because max_tokens or model output limit was reached.")
        return verdict(1)

    server.probe = reasoning_model
    server.script(reasoning_model)
    await judge.precheck()
    assert (await judge.grade()).score == 1
    (request,) = server.gradings
    assert "response_format" in request.body


@pytest.mark.parametrize(
    "response", [failure(500, headers=NOW), Response(200, b"<html>Welcome</html>", NOW), Response(405)]
)
async def test_a_server_that_gives_no_completion_fails_the_precheck(judge, server, response):
    server.probe = response
    with pytest.raises(Fault, match=f"HTTP {response.status}") as raised:
        await judge.precheck()
    assert (raised.value.code, raised.value.status) == ("judge-unreachable", grpc.StatusCode.UNAVAILABLE)


async def test_a_refused_connection_fails_the_precheck(judge):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{not_listening.getsockname()[1]}/v1"
        with pytest.raises(Fault, match=address) as raised:
            await judge.precheck(base_url=f"{address}?key=in-the-query")
    assert raised.value.code == "judge-unreachable"
    assert "in-the-query" not in str(raised.value)


@pytest.mark.parametrize(
    "fault",
    [
        HANG_UP,
        failure(529, headers=NOW),
        Response(502, b"<html>\xff Bad gateway", NOW),
        Response(200, b'{"choices": [', NOW),
        Response(
            429, {"error": {"message": "You exceeded your current quota.", "status": "RESOURCE_EXHAUSTED"}}
        ),
    ],
)
async def test_a_passing_fault_is_retried(judge, server, fault):
    server.script(fault, verdict(1))
    assert (await judge.grade()).score == 1
    assert len(server.requests) == 2


async def test_http_500_throughout_leaves_no_score(judge, server):
    server.script(failure(500, "Broken.", NOW))
    judgement = await judge.grade()
    assert not judgement.HasField("score")
    assert not judgement.HasField("usage")
    assert "HTTP 500: Broken." in judgement.unavailable
    assert len(server.requests) == 5


@pytest.mark.parametrize(
    "response",
    [
        failure(400, "Too long.", code="context_length_exceeded"),
        failure(429, "Request too large for judge-model on tokens per min."),
        failure(403, "Your input was flagged by moderation."),
        failure(429, "Come back tomorrow.", {"retry-after": "86400"}),
        Response(307, headers={"location": "/elsewhere"}),
        Response(200, b" " * 9_000_000),
    ],
)
async def test_a_fault_of_one_query_is_not_retried_and_halts_nothing(judge, server, response):
    server.script(response, verdict(1))
    assert (await judge.grade("one")).unavailable
    assert len(server.requests) == 1
    assert (await judge.grade("two")).score == 1


async def test_graded_text_that_an_error_echoes_halts_nothing(judge, server):
    server.script(lambda request: failure(400, f"Cannot process: {request.prompt}"))
    judgement = await judge.grade("insufficient_quota. Invalid API key. The model does not exist.")
    assert "HTTP 400" in judgement.unavailable


async def test_a_request_that_hangs_is_given_up(judge, server):
    server.script(lambda _: server.closing.wait() and HANG_UP)
    assert "within 0.2 s" in (await judge.grade(timeout=0.2)).unavailable


@pytest.mark.parametrize(
    "headers",
    [
        {"retry-after": "1"},
        {"retry-after-ms": "1000", "retry-after": "0"},
        {"retry-after": "Sun, 06 Nov 1994 08:49:38 GMT", "date": "Sun, 06 Nov 1994 08:49:37 GMT"},
    ],
)
async def test_a_rate_limit_is_waited_out_as_told(judge, server, headers):
    server.script(failure(429, headers=headers), verdict(1))
    assert (await judge.grade()).score == 1
    first, second = server.requests
    assert second.arrived - first.arrived >= 1


async def test_a_date_without_the_servers_clock_goes_by_ours(judge, server):
    until = int(time.time()) + 2
    date = time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(until))
    server.script(failure(429, headers={"retry-after": date}), verdict(1))
    assert (await judge.grade()).score == 1
    assert time.time() >= until


@pytest.mark.parametrize("wait", ["nan", "-5", "soon"])
async def test_a_wait_that_makes_no_sense_is_ignored(judge, server, wait):
    server.script(failure(429, headers={"retry-after": wait}), verdict(1))
    assert (await judge.grade()).score == 1


async def test_a_rate_limit_pauses_every_call_to_the_endpoint(judge, server):
    server.script(failure(429, headers={"retry-after": "1"}), verdict(1))
    judgements = await asyncio.gather(*(judge.grade(str(n), max_concurrency=1) for n in range(4)))
    assert [judgement.score for judgement in judgements] == [1] * 4
    first, *later = server.requests
    assert min(request.arrived for request in later) - first.arrived >= 1


async def test_a_queue_behind_an_endless_rate_limit_gives_up_together(judge, server):
    server.script(failure(429, "Slow down.", {"retry-after-ms": "200"}))
    judgements = await asyncio.gather(*(judge.grade(str(n), max_concurrency=2) for n in range(30)))
    assert all("Slow down." in judgement.unavailable for judgement in judgements)
    assert len(server.requests) < 30
    server.script(verdict(1))
    assert (await judge.grade()).score == 1


async def test_a_call_keeps_trying_while_others_get_through(judge, server):
    def busy(request):
        is_refused = "unlucky" in request.prompt and len(server.requests) < 16
        return failure(429, headers={"retry-after-ms": "20"}) if is_refused else verdict(1)

    async def others():
        for n in range(10):
            await judge.grade(str(n), max_concurrency=1)

    server.script(busy)
    unlucky, _ = await asyncio.gather(judge.grade("unlucky", max_concurrency=1), others())
    assert unlucky.score == 1
    assert sum("unlucky" in request.prompt for request in server.requests) > 5


async def test_calls_run_together_up_to_the_limit(judge, server):
    three = threading.Barrier(3)

    def together(_):
        three.wait(30)
        return verdict(1)

    server.script(together)
    judgements = await asyncio.gather(*(judge.grade(str(n), max_concurrency=3) for n in range(12)))
    assert [judgement.score for judgement in judgements] == [1] * 12
    assert server.most_in_flight == 3


async def test_requests_are_spaced_to_the_rate(judge, server):
    start = time.monotonic()
    await asyncio.gather(*(judge.grade(str(n), requests_per_minute=300) for n in range(5)))
    assert server.requests[-1].arrived - start >= 4 * 0.2
