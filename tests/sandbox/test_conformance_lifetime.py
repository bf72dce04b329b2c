"""On every provider, a sandbox ends when it should, and leaves nothing."""

import asyncio
import os
import pty
import re
import select
import subprocess
import time

import grpc
import pytest

from proveout_protos import sandbox_pb2 as pb
from tests.support.brokers import (
    broker_process,
    eventually,
    fault_of,
    processes,
    running_broker,
    unique,
)
from tests.support.clouds.targets import CloudTarget
from tests.support.cluster import KubernetesTarget
from tests.support.docker_images import engine

pytestmark = pytest.mark.slow


async def gone(target, *sandbox_ids):
    await eventually(lambda: not any(map(target.remains, sandbox_ids)))


def kill_from_outside(target, sandbox_id):
    if isinstance(target, CloudTarget | KubernetesTarget):
        target.kill(sandbox_id)
        return
    if target.name == "docker":
        engine().api.kill(f"proveout-{sandbox_id}")
        return
    (supervisor,) = (process for process in processes(sandbox_id) if process.ppid() == os.getpid())
    guest = next(child for child in supervisor.children(recursive=True) if child.name().endswith("guest"))
    guest.kill()


async def test_destroy_returns_when_all_is_gone_and_can_be_repeated(broker, target):
    sandbox = await broker.open(target.settings())
    assert re.fullmatch("[0-9a-z]{8}", sandbox.id)
    await sandbox.sh("mkdir -p a/b; touch a/b/c; chmod 0 a/b a; setsid sleep 999 &")
    running = sandbox.start("sh", "-c", "echo begun; sleep 999")
    await running.read()
    assert target.remains(sandbox.id)

    assert await sandbox.destroy()
    assert not target.remains(sandbox.id)
    assert await sandbox.call.read() is grpc.aio.EOF
    assert (await fault_of(running.read())).code == "sandbox-lost"
    assert not await sandbox.destroy()
    late = await fault_of(sandbox.run("true"))
    assert (late.status, late.code) == (grpc.StatusCode.NOT_FOUND, "sandbox-not-found")


async def test_a_sandbox_ends_when_its_caller_goes_away(broker, target):
    sandbox = await broker.open(target.settings())
    sandbox.call.cancel()
    await gone(target, sandbox.id)


async def test_closing_the_broker_destroys_its_sandboxes(target):
    async with running_broker(target.environ) as broker:
        sandboxes = await asyncio.gather(*(broker.open(target.settings()) for _ in range(3)))
    assert not any(target.remains(sandbox.id) for sandbox in sandboxes)


async def test_a_sandbox_killed_from_outside_says_so_on_every_call(broker, target):
    sandbox = await broker.open(target.settings())
    running = sandbox.start("sh", "-c", "setsid sleep 999 & echo begun; sleep 999")
    await running.read()
    await asyncio.to_thread(kill_from_outside, target, sandbox.id)
    for call in (running.read(), sandbox.call.read(), sandbox.read("file")):
        fault = await fault_of(call)
        assert (fault.status, fault.code) == (grpc.StatusCode.ABORTED, "sandbox-lost")
        assert "killed from outside" in str(fault)
    await gone(target, sandbox.id)


async def test_pings_hold_a_silent_sandbox_past_its_lease(broker, target, monkeypatch):
    monkeypatch.setattr("proveout_sandbox.sandbox.LEASE", 2)
    monkeypatch.setattr("proveout_sandbox.sandbox.NEARBY_LEASE", 2)
    monkeypatch.setattr("proveout_sandbox.channel._PING_INTERVAL", 0.1)
    async with broker.sandbox(target.settings()) as sandbox:
        assert await sandbox.sh("sleep 3; echo alive") == "alive"
        monkeypatch.setattr("proveout_sandbox.channel._PING_INTERVAL", 999)
        assert "lease" in str(await fault_of(sandbox.call.read()))


async def test_a_sandbox_on_this_host_sits_out_a_suspended_broker(broker, target, monkeypatch):
    monkeypatch.setattr("proveout_sandbox.sandbox.LEASE", 1)
    monkeypatch.setattr("proveout_sandbox.channel._PING_INTERVAL", 999)
    settings = target.settings()
    async with broker.sandbox(settings) as sandbox:
        if settings.provider in ("local", "docker"):
            assert await sandbox.sh("sleep 2; echo alive") == "alive"
        else:
            assert "lease" in str(await fault_of(sandbox.call.read()))


async def test_killing_a_broker_ends_its_sandboxes_and_no_others(sandbox, target):
    async with broker_process(target.environ) as (doomed, process):
        sandboxes = await asyncio.gather(*(doomed.open(target.settings()) for _ in range(10)))
        await asyncio.gather(*(each.sh("touch file; setsid sleep 999 &") for each in sandboxes))
        process.kill()
        await gone(target, *(each.id for each in sandboxes))
    assert await sandbox.sh("echo untouched") == "untouched"


@pytest.mark.parametrize("target", ["bubblewrap", "bare"], indirect=True)
async def test_killing_a_broker_in_mid_creation_leaves_no_folder(target, tmp_path):
    async with broker_process(target.environ | {"TMPDIR": str(tmp_path)}) as (doomed, process):
        calls = [doomed.stub.Open(pb.OpenRequest(settings=target.settings())) for _ in range(60)]
        await calls[0].read()
        await calls[0].read()
        process.kill()
        await process.wait()
        await eventually(lambda: not any(tmp_path.iterdir()))


async def test_a_kept_sandbox_outlives_its_broker_and_can_be_entered_and_stopped(broker, target):
    labels = {"eval": "odd \x1b name/文", "locator": "@" + unique()}
    async with broker_process(target.environ) as (first, _):
        sandbox = await first.open(target.settings(env={"API_KEY": "sk-not-for-listing"}), labels=labels)
        await sandbox.sh("echo evidence > note; setsid sleep 999 &")
        kept = await sandbox.keep(600)
        assert await sandbox.call.read() is grpc.aio.EOF
        assert await sandbox.keep(600) == kept
    try:
        assert sandbox.id not in await broker.prune()
        listed = (await broker.listed())[sandbox.id]
        assert listed == kept
        assert (dict(listed.labels), listed.orphaned, listed.workdir) == (labels, False, sandbox.info.workdir)
        assert listed.expires_at == pytest.approx(time.time() + 600, abs=120)
        assert "sk-not-for-listing" not in str(listed)
        typed = b"cat note; python3 -c 'print(6 * 7)'"
        shell = await asyncio.to_thread(
            subprocess.run, listed.enter_argv, input=typed, capture_output=True, env=target.environ
        )
        assert shell.stdout == b"evidence\n42\n", shell
    finally:
        assert await broker.destroy(sandbox.id)
    assert not target.remains(sandbox.id)


def interrupt_a_command(enter_argv, environ):
    """Types into a terminal as a person would. Returns the shell's exit code."""
    terminal, theirs = pty.openpty()
    shell = subprocess.Popen(
        ["setsid", "--ctty", *enter_argv], stdin=theirs, stdout=theirs, stderr=theirs, env=environ
    )

    def type_until(keys, awaited):
        os.write(terminal, keys)
        shown = b""
        while awaited not in shown:
            assert select.select([terminal], [], [], 30)[0], shown
            shown += os.read(terminal, 4096)

    try:
        type_until(b"PS1=again$((1+1)); sh -c 'echo begun$((6*7)); exec sleep 999'\n", b"begun42")
        type_until(b"\x03", b"again2")
        os.write(terminal, b"exit 3\n")
        return shell.wait(30)
    finally:
        shell.kill()
        os.close(terminal)
        os.close(theirs)


async def test_ctrl_c_in_a_kept_sandbox_stops_the_command_and_not_the_shell(sandbox, target):
    kept = await sandbox.keep(600)
    assert await asyncio.to_thread(interrupt_a_command, kept.enter_argv, target.environ) == 3


async def test_a_kept_sandbox_ends_by_itself_when_it_expires(target):
    async with broker_process(target.environ) as (broker, _):
        sandbox = await broker.open(target.settings())
        await sandbox.sh("setsid sleep 999 &")
        kept = await sandbox.keep(3)
    await gone(target, sandbox.id)
    assert time.time() > kept.expires_at - 1


async def test_another_broker_lists_a_live_sandbox_and_does_not_prune_it(sandbox, target):
    async with running_broker(target.environ) as other:
        listed = (await other.listed())[sandbox.id]
        assert (listed.provider, listed.orphaned) == (target.base.provider, False)
        assert not listed.HasField("expires_at")
        assert sandbox.id not in await other.prune()
    assert await sandbox.sh("echo alive") == "alive"


async def test_two_hundred_sandboxes_fifty_at_a_time(broker, target):
    count = target.size(200, 12)
    turns, ids = asyncio.Semaphore(50), set()
    image_id = (await broker.prepare(target.settings())).image_id

    async def attempt(number):
        async with turns, broker.sandbox(target.settings(), image_id=image_id) as sandbox:
            ids.add(sandbox.id)
            return len(sandbox.events), await sandbox.sh(f"ls; echo {number} | tee mine")

    assert await asyncio.gather(*map(attempt, range(count))) == [(2, str(n)) for n in range(count)]
    assert len(ids) == count
    assert not ids & set(await broker.listed())
