"""The runner through its protos alone, as a client and a worker in another language would use it."""

import asyncio

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from proveout_common.rpc.faults import Fault
from proveout_common.serving.server import serving
from proveout_protos import model_pb2 as model
from proveout_protos import runner_pb2 as rpc
from proveout_protos import worker_pb2 as w
from proveout_protos.agents_pb2 import AgentSpec, ChatOptions
from proveout_protos.checks_pb2 import EvidenceQuery, NotCalledTool
from proveout_protos.runner_pb2_grpc import RunnerStub
from proveout_protos.worker_pb2_grpc import WorkerStub
from proveout_runner.service import RunnerService

CATALOG = w.Catalog(
    functions=[w.EvalFunction(id="greet", has_cases=True, case_keys=["a", "b"], case_digests=["1", "2"])],
    experiments=[w.ExperimentSpec(id="foreign", agent=AgentSpec(function={}, name="parrot"))],
)


@pytest.fixture
async def channel(tmp_path):
    nobody = f"unix:{tmp_path}/nobody"
    runner = RunnerService(tmp_path / "results", {}, sandbox_address=nobody, judge_address=nobody)
    async with (
        serving("127.0.0.1:0", runner) as port,
        grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel,
    ):
        yield channel


async def foreign_worker(channel, *, hang_up_on_agent=False, catalog=CATALOG, checks=()):
    """Its eval sends "hi" and checks that the reply is the same. Its agent repeats the message."""
    stream, evals = WorkerStub(channel).Attach(), {}

    async def say(*messages):
        await stream.write(w.AttachRequest(messages=messages))

    await say(w.WorkerMessage(hello=w.Hello(pool="p", worker="w", protocol=2)))
    async for frame in stream:
        for order in frame.messages:
            about = {"attempt": order.attempt, "call": order.call}
            match order.WhichOneof("body"):
                case "describe":
                    await say(w.WorkerMessage(**about, result=w.Result(catalog=catalog)))
                case "invoke":
                    evals[order.attempt] = about
                    await say(w.WorkerMessage(**about, send=w.Send(message="hi")))
                case "run_agent" if hang_up_on_agent:
                    stream.cancel()
                    return
                case "run_agent":
                    reply = model.Reply(text=order.run_agent.send.message, cost=0.5)
                    await say(w.WorkerMessage(**about, result=w.Result(reply=reply)))
                case "answer":
                    check = model.Check(name="repeats", score=float(order.answer.turn.reply.text == "hi"))
                    await say(
                        w.WorkerMessage(attempt=order.attempt, check=check),
                        *(w.WorkerMessage(attempt=order.attempt, check=one) for one in checks),
                        w.WorkerMessage(**evals[order.attempt], result=w.Result()),
                    )


async def events_of(runner, run, cursor=0):
    watch = runner.WatchRun(rpc.WatchRunRequest(run=run, cursor=cursor))
    return [event async for response in watch for event in response.events]


async def test_a_worker_that_speaks_only_the_protos_serves_run_after_run(channel):
    runner, worker = RunnerStub(channel), asyncio.create_task(foreign_worker(channel))
    request = rpc.StartRunRequest(pool="p", request_id="once", commit="abc")

    run = (await runner.StartRun(request)).run
    events = await events_of(runner, run)

    assert [event.WhichOneof("event") for event in events] == ["plan", "attempt", "attempt", "result"]
    assert (events[-1].result.exit_code, events[-1].result.cost) == (0, 1.0)
    assert (await runner.StartRun(request)).run == run
    assert await events_of(runner, run, cursor=2) == events[2:]
    stored = await runner.GetAttempt(rpc.GetAttemptRequest(locator=events[1].attempt.locator))
    assert stored.evidence.turns[0].reply.text == "hi"

    again = await events_of(runner, (await runner.StartRun(rpc.StartRunRequest(pool="p"))).run)
    assert again[-1].result.counts.reused == 2
    runs = (await runner.ListRuns(rpc.ListRunsRequest())).runs
    assert [(record.commit, record.result.counts.total) for record in runs] == [("", 2), ("abc", 2)]
    worker.cancel()


async def test_the_attempts_of_a_broken_stream_go_to_the_next_worker(channel):
    runner = RunnerStub(channel)
    run = (await runner.StartRun(rpc.StartRunRequest(pool="p"))).run

    await foreign_worker(channel, hang_up_on_agent=True)
    worker = asyncio.create_task(foreign_worker(channel))

    result = (await events_of(runner, run))[-1].result
    assert (result.counts.passed, [warning.code for warning in result.warnings]) == (2, ["worker-restarted"])
    worker.cancel()


async def test_a_worker_of_protocol_1_is_refused_with_the_upgrade_step(channel):
    hello = w.WorkerMessage(hello=w.Hello(pool="p", worker="w", protocol=1))

    with pytest.raises(grpc.RpcError) as failure:
        await WorkerStub(channel).Attach([w.AttachRequest(messages=[hello])]).read()

    fault = Fault.from_rpc(failure.value, "runner")
    assert (fault.status.name, fault.code) == ("FAILED_PRECONDITION", "worker-protocol")
    assert "typed fields of AgentSpec and EvidenceQuery" in fault.error.message
    assert "say protocol 2 in Hello" in fault.error.message


def text_fields(fields):
    """Short strings by their field numbers, as the wire has them."""
    return b"".join(bytes([number << 3 | 2, len(text)]) + text.encode() for number, text in fields.items())


async def events_with(channel, **worker):
    runner, task = RunnerStub(channel), asyncio.create_task(foreign_worker(channel, **worker))
    events = await events_of(runner, (await runner.StartRun(rpc.StartRunRequest(pool="p"))).run)
    task.cancel()
    return events


@pytest.mark.parametrize("optional", [False, True])
@pytest.mark.parametrize(
    "query",
    [
        EvidenceQuery(),
        EvidenceQuery.FromString(text_fields({1: "succeeded", 2: "{}"})),
        EvidenceQuery(not_called_tool=NotCalledTool.FromString(text_fields({15: "more"}))),
    ],
    ids=["empty", "protocol 1", "unknown argument"],
)
async def test_a_check_that_the_runner_does_not_understand_errors_the_attempt(channel, query, optional):
    check = model.Check(index=1, name="old", evidence=query, score=1, optional=optional)

    *_, attempt, result = await events_with(channel, checks=[check])

    assert (result.result.counts.errored, attempt.attempt.error.code) == (2, "check-unavailable")
    assert "Set one field of `check`" in attempt.attempt.error.message


@pytest.mark.parametrize(
    ("agent", "code", "words"),
    [
        (AgentSpec(name="nobody"), "unknown-agent", "set one of function, command,"),
        (
            AgentSpec.FromString(text_fields({1: "command", 3: '{"argv": ["a"]}'})),
            "unknown-agent",
            "set one of",
        ),
        (AgentSpec(chat=ChatOptions.FromString(text_fields({15: "more"}))), "unknown-agent", "does not know"),
        (AgentSpec(command={}), "bad-request", "wrong argv"),
        (AgentSpec(http={}), "bad-request", "wrong url"),
        (AgentSpec(chat={"api": "other"}), "bad-request", "wrong api"),
        (AgentSpec(chat={"parameters_json": "[]"}), "bad-request", "wrong parameters_json"),
        (AgentSpec(codex={"mcp_servers": [{"name": "a"}]}), "bad-request", "wrong mcp_servers"),
        (AgentSpec(codex={"mcp_servers": [{"name": "a", "command": "b"}] * 2}), "bad-request", "mcp_servers"),
    ],
)
async def test_an_agent_that_the_runner_does_not_understand_ends_the_run(channel, agent, code, words):
    catalog = w.Catalog(functions=CATALOG.functions, experiments=[w.ExperimentSpec(id="old", agent=agent)])

    (event,) = await events_with(channel, catalog=catalog)

    assert (event.result.exit_code, event.result.error.code) == (2, code)
    assert words in event.result.error.message


@pytest.mark.parametrize(
    ("method", "request_", "status", "code"),
    [
        ("StartRun", rpc.StartRunRequest(), "INVALID_ARGUMENT", "bad-option"),
        (
            "StartRun",
            rpc.StartRunRequest(pool="p", options=rpc.RunOptions(timeout=float("nan"))),
            "INVALID_ARGUMENT",
            "bad-option",
        ),
        ("CancelRun", rpc.CancelRunRequest(run="x"), "NOT_FOUND", "run-not-found"),
        ("GetAttempt", rpc.GetAttemptRequest(locator="' OR 1 --"), "NOT_FOUND", "attempt-not-found"),
        (
            "GetAttempt",
            rpc.GetAttemptRequest(without_evidence=True, views={"patch": True}),
            "INVALID_ARGUMENT",
            "bad-option",
        ),
    ],
)
async def test_errors_have_their_documented_status_and_code(channel, method, request_, status, code):
    with pytest.raises(grpc.RpcError) as failure:
        await getattr(RunnerStub(channel), method)(request_)

    fault = Fault.from_rpc(failure.value, "runner")
    assert (fault.status.name, fault.code) == (status, code)


async def test_a_blob_name_is_never_a_path(channel):
    with pytest.raises(grpc.RpcError) as failure:
        await RunnerStub(channel).ReadBlob(rpc.ReadBlobRequest(sha256="../results.db")).read()

    assert Fault.from_rpc(failure.value, "runner").code == "blob-not-found"


async def test_health_and_reflection_name_both_services(channel):
    listing = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(
        [reflection_pb2.ServerReflectionRequest(list_services="")]
    )
    listed = {service.name for service in (await listing.read()).list_services_response.service}

    for name in ("proveout.v1.Runner", "proveout.v1.Worker"):
        health = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=name))
        assert name in listed
        assert health.status == health_pb2.HealthCheckResponse.SERVING
