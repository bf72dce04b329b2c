"""What a sandbox sends is untrusted, and only passing faults of file operations are retried."""

import itertools

import grpc
import pytest

from proveout_protos import model_pb2 as model
from proveout_protos import sandbox_pb2 as pb
from proveout_protos.guest_pb2 import GuestFrame
from proveout_protos.model_pb2 import SandboxSettings
from tests.support import faulty_provider
from tests.support.brokers import broker_environ, eventually, fault_of, processes, running_broker
from tests.support.faulty_provider import framed

MIB = 1024 * 1024
FAULTY = SandboxSettings(provider="faulty")


@pytest.fixture
def plan(tmp_path, monkeypatch):
    return faulty_provider.install(tmp_path, monkeypatch, "local")


@pytest.fixture
async def broker(tmp_path, plan):
    async with running_broker(broker_environ(tmp_path)) as broker:
        yield broker


def forever(frame, together=1):
    return itertools.repeat(framed(frame) * together)


BREACHES = {
    "larger than 8 MiB": lambda call: [b"\xff\xff\xff\xff"],
    "malformed": lambda call: [b"\0\0\0\3\xff\xff\xff"],
    "never made": lambda call: [framed(GuestFrame(id=call + 1, done={}))],
    "without its exit": lambda call: [framed(GuestFrame(id=call, last=True, done={}))],
    "ignored flow control": lambda call: forever(GuestFrame(id=call, output={"data": bytes(65536)})),
    "flow control": lambda call: forever(GuestFrame(id=call, ready={"workdir": "x" * MIB})),
}


@pytest.mark.parametrize("breach", BREACHES)
async def test_a_breach_of_the_protocol_ends_that_sandbox_alone(broker, plan, breach):
    async with broker.sandbox(FAULTY) as bystander:
        sandbox = await broker.open(FAULTY)
        stream = plan.streams[sandbox.id]
        stream.answer = lambda frame: BREACHES[breach](frame.id) if frame.HasField("exec") else None
        for call in (sandbox.run("true"), sandbox.call.read()):
            fault = await fault_of(call)
            assert (fault.status, fault.code) == (grpc.StatusCode.ABORTED, "sandbox-lost")
            assert breach in str(fault)
        assert stream.bytes_forged < 40 * MIB
        await eventually(lambda: not processes(sandbox.id))
        assert await bystander.sh("echo fine") == "fine"


async def test_the_wrong_kind_of_answer_is_not_taken_for_success(broker, plan):
    sandbox = await broker.open(FAULTY)
    plan.streams[sandbox.id].answer = lambda frame: [framed(GuestFrame(id=frame.id, last=True, done={}))]
    assert (await fault_of(sandbox.tree("."))).code == "sandbox-lost"


async def test_frames_may_be_split_anywhere(broker, plan):
    def bytewise(frame):
        answer = framed(GuestFrame(id=frame.id, output={"data": b"hello"}))
        answer += framed(GuestFrame(id=frame.id, last=True, exit={"code": 7}))
        return [bytes([byte]) for byte in answer]

    sandbox = await broker.open(FAULTY)
    plan.streams[sandbox.id].answer = bytewise
    ran = await sandbox.run("true")
    assert (ran.stdout, ran.exit.code) == (b"hello", 7)


def fail_first(stream, times, error):
    """Has the next calls fail. Returns the list of all the calls made."""
    calls = []

    def answer(frame):
        if frame.WhichOneof("body") in ("ping", "credit", "cancel"):
            return None
        calls.append(frame)
        return [framed(GuestFrame(id=frame.id, last=True, error=error))] if len(calls) <= times else None

    stream.answer = answer
    return calls


async def test_reads_and_writes_outlast_a_passing_fault(broker, plan):
    sandbox = await broker.open(FAULTY)
    stream, error = plan.streams[sandbox.id], model.Error(code="io-error", message="Input/output error")
    fail_first(stream, 2, error)
    await sandbox.write("file", b"data")
    fail_first(stream, 2, error)
    assert await sandbox.read("file") == b"data"
    calls = fail_first(stream, 99, error)
    assert ((await fault_of(sandbox.read("file"))).code, len(calls)) == ("io-error", 3)


async def test_commands_and_lasting_faults_are_not_retried(broker, plan):
    sandbox = await broker.open(FAULTY)
    for code, operation in (
        ("io-error", lambda: sandbox.run("true")),
        ("disk-full", lambda: sandbox.write("a", b"")),
    ):
        calls = fail_first(plan.streams[sandbox.id], 1, model.Error(code=code))
        assert ((await fault_of(operation())).code, len(calls)) == (code, 1)


async def test_a_sandbox_cannot_halt_an_experiment(broker, plan):
    sandbox = await broker.open(FAULTY)
    error = model.Error(
        code="disk-full", message="x" * MIB, failure_class={"scope": model.FAILURE_SCOPE_EXPERIMENT}
    )
    fail_first(plan.streams[sandbox.id], 1, error)
    fault = await fault_of(sandbox.read("file"))
    assert fault.code == "disk-full"
    assert not fault.error.HasField("failure_class")


async def test_plug_ins_are_checked_and_a_broken_one_harms_no_other(broker):
    checked = await broker.stub.CheckProviders(pb.CheckProvidersRequest())
    statuses = {status.provider: status for status in checked.providers}
    assert (statuses["faulty"].usable, statuses["broken"].usable) == (True, False)
    assert "Missing" in statuses["broken"].detail
    assert (await fault_of(broker.prepare(SandboxSettings(provider="broken")))).code == "provider-unavailable"
    assert await broker.listed() == {}
