import asyncio
import http.client
import itertools
import re
import socket
import subprocess
import sys

import pytest

from proveout_common.rpc.faults import Fault
from proveout_protos.model_pb2 import Evidence, TunnelFrame
from proveout_runner.evidence.traces.router import SpanMapping, TraceRouter
from tests.support.otlp import connect, head, payload, post, span, whole_request


async def test_each_attempt_has_a_sampled_traceparent_of_its_own(router):
    parents = {router.open().traceparent for _ in range(1000)}
    assert len(parents) == 1000
    assert all(re.fullmatch("00-[0-9a-f]{32}-[0-9a-f]{16}-01", parent) for parent in parents)


def test_the_router_loads_no_protocol_library_until_one_is_spoken():
    program = "import sys, proveout_runner.evidence.traces.router; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "proveout_core" in loaded
    assert not {"h11", "h2", "opentelemetry"} & set(loaded)


async def test_an_attempt_without_tracing_does_not_wait(router):
    evidence = Evidence()
    with pytest.raises(StopIteration):
        router.open().finish(evidence).send(None)
    assert evidence == Evidence()


async def test_a_span_goes_to_its_traces_attempt_whichever_port_it_came_by(open_attempt):
    one, two, over = open_attempt(), open_attempt(), open_attempt()
    over.traces.close()
    mixed = payload(
        span(1, "one's", trace=one.trace_id),
        span(2, "two's", trace=two.trace_id),
        span(3, "too late", trace=over.trace_id),
        span(4, "stray", start=1),
    )
    assert (await post(one.url, mixed)).status_code == 200
    assert await one.outcome() == (["one's", "stray"], [])
    assert await two.outcome() == (["two's"], [])


async def test_the_runs_port_routes_by_trace_id_only(router, open_attempt, free_address):
    await router.listen(free_address)
    attempts = [open_attempt() for _ in range(20)]
    of_another_run = TraceRouter().open().traceparent.split("-")[1]
    spans = [span(n, one.trace_id, trace=one.trace_id) for n in (1, 2) for one in attempts]
    spans += [span(3, "stray"), span(4, "another run's", trace=of_another_run)]
    assert (await post(f"http://{free_address}", payload(*spans))).status_code == 200
    outcomes = await asyncio.gather(*(one.outcome() for one in attempts))
    assert outcomes == [([one.trace_id] * 2, []) for one in attempts]


async def test_trouble_on_the_runs_port_warns_the_attempts_that_trace(router, open_attempt, free_address):
    await router.listen(free_address)
    tracing, other = open_attempt(), open_attempt()
    tracing.traces.expect()
    assert (await post(f"http://{free_address}", b"\xff")).status_code == 400
    await post(f"http://{free_address}", payload(span(1, "without the traceparent")))
    assert await tracing.outcome() == ([], ["traces-malformed", "traces-unclaimed"])
    assert await other.outcome() == ([], [])


async def test_the_runs_port_answers_an_oversized_upload_and_a_client_that_has_ended(router, free_address):
    def upload():
        connection = http.client.HTTPConnection(free_address, timeout=60)
        connection.request("POST", "/v1/traces", bytes(65 * 2**20), {"content-type": "application/json"})
        with connection.getresponse() as response:
            return response.status

    await router.listen(free_address)
    assert await asyncio.to_thread(upload) == 413
    reader, writer = await connect(free_address)
    writer.write(whole_request(payload(span(1))))
    writer.write_eof()
    assert (await reader.read()).startswith(b"HTTP/1.1 200 ")
    writer.close()


async def test_closing_the_router_ends_connections_and_frees_the_port(router, free_address):
    await router.listen(free_address)
    reader, writer = await connect(free_address)
    writer.write(whole_request(b""))
    await reader.readuntil(b"\r\n\r\n")
    await router.close()
    assert await reader.read() == b""
    writer.close()
    await router.listen(free_address)


async def test_an_address_that_cannot_be_used_is_a_fault(router):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(Fault, match="already in use"):
        await router.listen(f"127.0.0.1:{taken.getsockname()[1]}")
    with pytest.raises(Fault, match="host:port"):
        await router.listen("127.0.0.1:70000")


async def test_spans_that_come_just_after_the_eval_are_kept_and_later_ones_only_answered(attempt):
    attempt.traces.expect()
    finishing = asyncio.create_task(attempt.outcome())
    await asyncio.sleep(0)
    frame = TunnelFrame(connection=1, data=whole_request(payload(span(1, "just after"))))
    attempt.traces.feed("sandbox", frame, lambda reply: None)
    assert await finishing == (["just after"], [])
    assert (await post(attempt.url, payload(span(2, "during teardown")))).status_code == 200


async def test_an_agent_that_never_goes_quiet_is_cut_off(attempt):
    attempt.traces.expect()
    finishing = asyncio.create_task(attempt.outcome())
    for number in itertools.count(1):
        frame = TunnelFrame(connection=number, data=whole_request(payload(span(number))), end=True)
        attempt.traces.feed("sandbox", frame, lambda reply: None)
        if (await asyncio.wait([finishing], timeout=0.02))[0]:
            break
    names, warnings = await finishing
    assert len(names) > 1
    assert warnings == ["traces-cut-off"]


async def test_an_upload_that_stalls_is_reported(attempt):
    frame = TunnelFrame(connection=1, data=head("Content-Length: 100") + b"part")
    attempt.traces.feed("sandbox", frame, lambda reply: None)
    assert await attempt.outcome() == ([], ["traces-cut-off"])


async def test_a_closed_attempt_sends_nothing_more(attempt):
    replies = []
    frame = TunnelFrame(connection=1, data=whole_request(payload(span(1))))
    attempt.traces.feed("sandbox", frame, replies.append)
    attempt.traces.close()
    attempt.traces.feed("worker", frame, replies.append)
    assert await attempt.outcome() == ([], [])
    assert replies == []


async def test_the_agents_mapping_is_applied(router):
    traces, evidence = router.open(SpanMapping({"run_turn": "turn"}, "tool", "call")), Evidence()
    body = payload(span(1, "run_turn"), span(2, "grep", attributes={"tool": "grep", "call": "c1"}))
    traces.feed("sandbox", TunnelFrame(connection=1, data=whole_request(body)), lambda reply: None)
    await traces.finish(evidence)
    assert [(one.kind, one.call_id) for one in evidence.spans] == [("turn", ""), ("tool", "c1")]


async def test_finishing_again_completes_a_cancelled_finish_and_repeats_nothing(attempt):
    await post(attempt.url, payload(span(1)))
    await post(attempt.url, b"\xff")
    evidence = Evidence()
    cancelled = asyncio.create_task(attempt.traces.finish(evidence))
    await asyncio.sleep(0)
    cancelled.cancel()
    for _ in range(2):
        await attempt.traces.finish(evidence)
    assert (len(evidence.spans), len(evidence.warnings)) == (1, 1)
