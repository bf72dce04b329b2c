"""Sandboxes that are made ahead, on a real broker whose provider is slow or fails where a test says."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from proveout_protos.runner_pb2 import KEEP_SANDBOX_UNSPECIFIED
from proveout_protos.worker_pb2 import EvalFunction, SandboxSpec
from proveout_runner.attempt import opening
from proveout_runner.broker.services import EmbeddedBroker
from proveout_runner.model import scheduling as m
from proveout_runner.run import prewarm
from proveout_runner.schedule.scheduler import Scheduler
from proveout_sandbox import faults
from tests.support import faulty_provider
from tests.support.brokers import broker_environ, eventually, running_broker

EVALS = "abcdef"


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.setattr(prewarm, "_INTERVAL", 0.01)
    monkeypatch.setattr(prewarm, "_SLOW_TURN", 0)
    return faulty_provider.install(tmp_path, monkeypatch, "local")


@pytest.fixture
async def broker(plan, tmp_path):
    async with running_broker(broker_environ(tmp_path)) as broker:
        yield broker


@contextlib.asynccontextmanager
async def prewarming(broker, *, capacity=256, phase="agent.run"):
    """Attempts a and b are under way, in this phase."""
    spec = SandboxSpec(settings={"provider": "faulty"})
    conditions = SimpleNamespace(function=EvalFunction(id="f"), sandbox=spec, timeout=5, time_allowed=5)
    planned = SimpleNamespace(
        targets=dict.fromkeys(EVALS, SimpleNamespace(conditions=conditions)), originals={}
    )
    run_context = SimpleNamespace(
        run="r",
        broker=EmbeddedBroker(broker.stub),
        images={("x", "f"): ""},
        keep_sandbox=KEEP_SANDBOX_UNSPECIFIED,
        sandbox_capacity=capacity,
    )

    async def none(_):
        return ()

    scheduler = Scheduler([m.Workload("x", dict.fromkeys(EVALS, (0,)))], 2)
    ahead = prewarm.Prewarmer({"x": planned}, scheduler, 2, run_context, ruled_out=none, warn=pytest.fail)
    for claim in scheduler.begin():
        scheduler.handle(m.Granted(claim.ticket, {}))
        ahead.start(claim.ticket)
        ahead.note_phase(claim.ticket, phase)
    running = asyncio.create_task(ahead.run())
    async with contextlib.aclosing(ahead):
        try:
            yield ahead, scheduler
        finally:
            running.cancel()
    await eventually(lambda: set(faulty_provider.PLANS[0].ids("create")) <= set(destroyed()))


def destroyed():
    return faulty_provider.PLANS[0].ids("destroy")


async def many_looks():
    await asyncio.sleep(0.2)


@pytest.mark.parametrize(
    ("capacity", "phase", "spares"),
    [(256, "agent.run", 2), (5, "agent.run", 1), (4, "agent.run", 0), (256, "eval.run", 0)],
)
async def test_there_is_one_for_each_slow_agent_as_far_as_the_provider_has_room(
    broker, plan, capacity, phase, spares
):
    async with prewarming(broker, capacity=capacity, phase=phase):
        await eventually(lambda: len(plan.ids("connect")) >= spares)
        await many_looks()
        assert len(plan.ids("create")) == spares


async def test_one_that_is_taken_while_it_is_created_has_a_lifetime_that_covers_a_wait(
    broker, plan, monkeypatch
):
    asked, create = [], faulty_provider.FaultyProvider.create
    monkeypatch.setattr(faulty_provider.FaultyProvider, "create", lambda *a: asked.append(a[1]) or create(*a))
    plan.troubles["create"].append(go := asyncio.Event())
    async with prewarming(broker, capacity=5) as (ahead, _):
        await eventually(lambda: asked)
        await many_looks()
        spare, spent = ahead.start(m.Ticket("x", "c", 0)), []
        taking = asyncio.create_task(spare.take(print, spent.append, print))
        go.set()
        await taking
        await ahead.discard(spare)
        assert (spare.sandbox.id, destroyed()) == (asked[0].id, [])
        assert (asked[0].lifetime, asked[0].labels["eval"]) == (5 + opening.LONGEST_WAIT, "c")
        assert len(spent) == 1
        spare.sandbox.hang_up()


async def test_those_of_dropped_attempts_are_destroyed_at_once_ready_or_not(broker, plan):
    plan.troubles["created"].append(go := asyncio.Event())
    async with prewarming(broker) as (_, scheduler):
        await eventually(lambda: len(plan.ids("created")) == 2 and plan.ids("connect"))
        scheduler.handle(m.Interrupted())
        await eventually(destroyed)
        go.set()
        await eventually(lambda: len(destroyed()) == 2)


async def test_one_that_waits_too_long_is_destroyed_and_not_made_again(broker, plan, monkeypatch):
    monkeypatch.setattr(opening, "LONGEST_WAIT", 1.0)
    async with prewarming(broker, capacity=5) as (ahead, _):
        await eventually(destroyed)
        await many_looks()
        assert len(plan.ids("create")) == 1
        spare = ahead.start(m.Ticket("x", "c", 0))
        assert not (spare and spare.is_usable)


async def test_after_one_fails_no_more_are_made(broker, plan):
    plan.troubles["create"].append(faults.create_failed("The quota is used up.", retryable=False))
    async with prewarming(broker, capacity=5) as (ahead, scheduler):
        await eventually(destroyed)
        await many_looks()
        *_, claim = scheduler.handle(m.Finished(m.Ticket("x", "a", 0)))
        scheduler.handle(m.Granted(claim.ticket, {}))
        ahead.end(m.Ticket("x", "a", 0))
        spare = ahead.start(claim.ticket)
        await many_looks()
        assert not (spare and spare.is_usable)
        assert len(plan.ids("create")) == 1
