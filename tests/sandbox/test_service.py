"""The service itself, settings that are refused, and the upkeep of local sandboxes."""

import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from proveout_protos import sandbox_pb2 as pb
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, SandboxSettings
from tests.support.brokers import (
    broker_environ,
    broker_process,
    eventually,
    fault_of,
    processes,
    running_broker,
)
from tests.support.bubblewrap import WITHOUT_ISOLATION

LOCAL = SandboxSettings(provider="local", allow_unisolated=True)
local = pytest.mark.parametrize("target", ["bubblewrap", "landlock", "bare"], indirect=True)


@pytest.fixture
async def bare_broker(tmp_path):
    async with running_broker(broker_environ(tmp_path, **WITHOUT_ISOLATION)) as broker:
        yield broker


async def statuses(broker):
    checked = await broker.stub.CheckProviders(pb.CheckProvidersRequest())
    return {status.provider: status for status in checked.providers}


def test_importing_the_service_does_not_import_docker():
    script = (
        "import sys, proveout_sandbox.service; print({'docker', 'requests', 'structlog'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


async def test_health_and_reflection_name_the_service(bare_broker):
    health = health_pb2_grpc.HealthStub(bare_broker.channel)
    answer = await health.Check(health_pb2.HealthCheckRequest(service="proveout.v1.Sandbox"))
    assert answer.status == health_pb2.HealthCheckResponse.SERVING
    reflection = reflection_pb2_grpc.ServerReflectionStub(bare_broker.channel)
    call = reflection.ServerReflectionInfo(iter([reflection_pb2.ServerReflectionRequest(list_services="")]))
    assert "proveout.v1.Sandbox" in {each.name for each in (await call.read()).list_services_response.service}


async def test_prepare_and_check_say_whether_a_provider_isolates(broker, target):
    prepared, status = await broker.prepare(target.settings()), (await statuses(broker))[target.base.provider]
    isolates = target.name != "bare"
    assert [warning.code for warning in prepared.warnings] == ([] if isolates else ["sandbox-not-isolated"])
    assert (status.usable, status.isolates, bool(status.remedy)) == (True, isolates, not isolates)
    concurrency = {"e2b": 20, "vercel": 1, "kubernetes": 20}.get(target.base.provider, 10)
    assert prepared.default_concurrency == concurrency
    # Only a Pod can tell what a tag means, and a dry run makes none.
    foreseen = "" if target.name == "kubernetes" else prepared.image_id
    assert (await broker.prepare(target.settings(), dry_run=True)).image_id == foreseen
    assert prepared.image_id and sys.prefix not in prepared.image_id


@pytest.mark.parametrize(
    ("binary", "reason"), [("false", "does not work here"), ("no-such-bwrap", "not found")]
)
async def test_without_isolation_the_refusal_and_the_warning_say_why(tmp_path, binary, reason):
    environ = broker_environ(tmp_path, **WITHOUT_ISOLATION | {"PROVEOUT_BWRAP": binary})
    async with running_broker(environ) as broker:
        for call in (broker.prepare, broker.open):
            fault = await fault_of(call(SandboxSettings(provider="local")))
            assert fault.code == "provider-unavailable"
            assert reason in str(fault) and "local(allow_unisolated=True)" in str(fault)
        (warning,) = (await broker.prepare(LOCAL)).warnings
        assert reason in warning.message
        async with broker.sandbox(LOCAL) as sandbox:
            assert Path(await sandbox.sh("pwd")).is_relative_to(tmp_path)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"provider": "dokcer"}, "local, docker"),
        ({"cpus": 1}, "cpus"),
        ({"memory_bytes": 2**30}, "memory"),
        ({"user": "nobody"}, "user"),
        ({"image": "debian"}, "image"),
        ({"network": False}, "network"),
        ({"workdir": "relative"}, "absolute"),
        ({"options": {"gpu": "1"}}, "gpu"),
        ({"env": {"A=B": "c"}}, "A=B"),
        ({"provider": "docker", "cpus": math.nan}, "cpus"),
        ({"provider": "docker", "image_timeout": math.nan}, "image_timeout"),
        ({"provider": "docker", "image_timeout": -1}, "image_timeout"),
        ({"verbatim": True}, "verbatim"),
        ({"provider": "docker", "memory_bytes": 512}, "6 MiB"),
        ({"provider": "docker", "image": "a", "dockerfile": "/b"}, "not both"),
    ],
)
async def test_a_setting_that_cannot_be_honoured_is_refused_by_name(bare_broker, settings, named):
    settings = SandboxSettings(**{"provider": "local", "allow_unisolated": True} | settings)
    for call in (bare_broker.prepare(settings), bare_broker.open(settings, image_id="any")):
        fault = await fault_of(call)
        assert (fault.status, fault.code) == (grpc.StatusCode.INVALID_ARGUMENT, "invalid-sandbox-setting")
        assert fault.error.failure_class.scope == FAILURE_SCOPE_EXPERIMENT
        assert named in str(fault)


async def test_an_engine_that_is_not_there_halts_the_experiment(bare_broker, tmp_path, monkeypatch):
    monkeypatch.setattr("proveout_sandbox.sandbox.backoff", lambda *args, **options: 0)
    settings = SandboxSettings(provider="docker")
    for call in (bare_broker.prepare(settings), bare_broker.open(settings, image_id="sha256:0")):
        fault = await fault_of(call)
        assert (fault.code, fault.error.failure_class.scope) == (
            "provider-unavailable",
            FAILURE_SCOPE_EXPERIMENT,
        )
        assert f"{tmp_path}/no-engine" in str(fault)
    status = (await statuses(bare_broker))["docker"]
    assert not status.usable
    assert "DOCKER_HOST" in status.remedy


@pytest.mark.parametrize("seconds", [0, -1, math.nan, math.inf])
async def test_a_sandbox_is_not_kept_for_no_time_or_for_ever(bare_broker, seconds):
    async with bare_broker.sandbox(LOCAL) as sandbox:
        assert (await fault_of(sandbox.keep(seconds))).status == grpc.StatusCode.INVALID_ARGUMENT
        assert await sandbox.sh("echo open") == "open"


async def test_an_id_is_never_taken_for_a_path(bare_broker, tmp_path):
    (tmp_path / "proveout-sandbox-x").mkdir()
    (tmp_path / "precious").mkdir()
    for sandbox_id in ("", "x", "x/../precious", "*"):
        assert not await bare_broker.destroy(sandbox_id)
    assert len(list(tmp_path.iterdir())) == 2


@local
async def test_prune_takes_kept_sandboxes_only_when_told(broker, sandbox, target):
    kept = await broker.open(target.settings())
    await kept.keep(600)
    assert await broker.prune() == set()
    assert await broker.prune(include_kept=True) == {kept.id}
    assert not target.remains(kept.id)
    assert await sandbox.sh("echo alive") == "alive"


@local
async def test_the_next_start_clears_what_a_crash_of_the_host_left(target):
    async with broker_process(target.environ) as (first, _):
        sandbox = await first.open(target.settings())
        await sandbox.keep(600)
    (record,) = Path(target.environ["TMPDIR"]).glob(f"*{sandbox.id}/record")
    os.killpg(json.loads(record.read_text())["supervisor"], signal.SIGKILL)
    await eventually(lambda: not processes(sandbox.id))

    async with running_broker(target.environ) as second:
        assert (await second.listed())[sandbox.id].orphaned
        await second.prepare(target.settings())
    assert not target.remains(sandbox.id)
