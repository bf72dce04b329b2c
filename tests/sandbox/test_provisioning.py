"""Retries, their reconciliation and the limit on creation, with faults put into real providers."""

import asyncio

import grpc
import pytest

from proveout_common.rpc.faults import backoff
from proveout_protos import sandbox_pb2 as pb
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT
from proveout_sandbox.provider import Fault
from tests.support import faulty_provider
from tests.support.brokers import eventually, fault_of, running_broker

pytestmark = pytest.mark.parametrize(
    "target", ["bare", pytest.param("docker", marks=pytest.mark.docker)], indirect=True
)


def passing_fault():
    return Fault("overloaded", "The provider is busy.", retryable=True)


@pytest.fixture
def plan(target, tmp_path, monkeypatch):
    return faulty_provider.install(tmp_path, monkeypatch, target.base.provider)


@pytest.fixture
def waits(monkeypatch):
    """The waits between tries, which are recorded and not sat out."""
    waits = []
    monkeypatch.setattr(
        "proveout_sandbox.sandbox.backoff",
        lambda *args, **options: waits.append(backoff(*args, **options)) or 0,
    )
    return waits


@pytest.fixture
async def broker(target, plan):
    async with running_broker(target.environ) as broker:
        yield broker
    assert not any(map(target.remains, set(plan.ids("create"))))


@pytest.fixture
def settings(target):
    return target.settings(provider="faulty")


async def test_what_a_failed_try_made_is_destroyed_before_the_next(broker, settings, plan, target, waits):
    plan.troubles["created"].append(passing_fault())
    plan.troubles["connect"].append(ConnectionResetError("A bug in the provider."))
    async with broker.sandbox(settings) as sandbox:
        assert [event.WhichOneof("event") for event in sandbox.events] == [
            "creating",
            "retrying",
            "retrying",
            "ready",
        ]
        assert sandbox.events[1].retrying.code == "overloaded"
        assert [name for name, _ in plan.calls if name in ("create", "destroy")] == [
            "create",
            "destroy",
        ] * 2 + ["create"]
        assert await sandbox.sh("echo works") == "works"


async def test_creation_gets_four_tries_from_one_second(broker, settings, plan, waits):
    plan.troubles["created"].extend(passing_fault() for _ in range(9))
    fault = await fault_of(broker.open(settings))
    assert (fault.status, fault.code) == (grpc.StatusCode.UNAVAILABLE, "sandbox-create-failed")
    assert "The provider is busy." in str(fault)
    assert not fault.error.failure_class.retryable
    assert len(plan.ids("create")) == 4
    assert [least <= wait <= least * 1.25 for least, wait in zip((1, 2, 4), waits, strict=True)] == [True] * 3


async def test_nothing_is_created_while_the_last_try_cannot_be_destroyed(broker, settings, plan, waits):
    plan.troubles["created"].append(passing_fault())
    plan.troubles["destroy"].append(passing_fault())
    async with broker.sandbox(settings):
        assert [name for name, _ in plan.calls][:5] == ["create", "created", "destroy", "destroy", "create"]


async def test_a_lasting_fault_is_not_retried_and_keeps_its_class(broker, settings, plan):
    plan.troubles["create"].append(Fault("no-key", "Set the key.", scope=FAILURE_SCOPE_EXPERIMENT))
    fault = await fault_of(broker.open(settings))
    assert (fault.code, fault.error.failure_class.scope) == ("no-key", FAILURE_SCOPE_EXPERIMENT)
    assert len(plan.ids("create")) == 1


@pytest.mark.parametrize("step", ["create", "created", "connect"])
async def test_an_open_cancelled_in_mid_creation_leaks_nothing(broker, settings, plan, target, step):
    plan.troubles[step].append(held := asyncio.Event())
    call = broker.stub.Open(pb.OpenRequest(settings=settings))
    (sandbox_id,) = await eventually(lambda: plan.ids(step))
    call.cancel()
    await broker.prepare(settings)
    assert not plan.ids("destroy")
    held.set()
    await eventually(lambda: plan.ids("destroy") and not target.remains(sandbox_id))


async def test_only_so_many_are_created_at_once(broker, settings, plan):
    plan.max_creating = 2
    plan.troubles["create"].extend([held := asyncio.Event()] * 2)
    opening = [asyncio.create_task(broker.open(settings)) for _ in range(4)]
    await eventually(lambda: len(plan.ids("create")) >= 2)
    queued = broker.stub.Open(pb.OpenRequest(settings=settings))
    await broker.prepare(settings)
    queued.cancel()
    await broker.prepare(settings)
    assert len(plan.ids("create")) == 2
    held.set()
    await asyncio.gather(*opening)
    assert len(plan.ids("create")) == 4


async def test_a_destroy_that_failed_can_be_asked_for_again(broker, settings, plan, target, waits):
    sandbox = await broker.open(settings)
    plan.troubles["destroy"].extend(passing_fault() for _ in range(4))
    for _ in range(2):
        fault = await fault_of(sandbox.destroy())
        assert (fault.status, fault.code) == (grpc.StatusCode.UNAVAILABLE, "sandbox-destroy-failed")
    assert await sandbox.destroy()
    assert not target.remains(sandbox.id)
