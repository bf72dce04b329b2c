"""Calls that travel together in one Batch behave as they do alone."""

import asyncio
import contextlib

import grpc
import psutil
import pytest

from proveout_common.rpc.batching import WINDOW
from proveout_common.rpc.faults import Fault
from proveout_protos import sandbox_pb2 as pb
from proveout_protos.guest_pb2 import Exec, Stdin
from proveout_protos.model_pb2 import SandboxSettings
from proveout_runner.broker.batch import BatchedStub
from proveout_sandbox.batch import Batch
from tests.support.brokers import OpenSandbox, broker_environ, eventually, processes, running_broker


@pytest.fixture(scope="module")
async def broker(tmp_path_factory):
    async with running_broker(broker_environ(tmp_path_factory.mktemp("batch"))) as broker:
        yield broker


@pytest.fixture
async def box(broker):
    async with broker.sandbox(SandboxSettings(provider="local")) as alone:
        yield OpenSandbox(BatchedStub(broker.stub), alone.call, alone.events)


def sleepers(box):
    found = []
    for process in processes(box.id):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] * (process.name() == "sleep")
    return found


async def test_many_calls_at_once_each_get_their_own_answer(box):
    async def echo(number):
        await box.write(f"file{number}", data := b"%d" % number * (number * 20_000))
        return (await box.run("cat", f"file{number}")).stdout == await box.read(f"file{number}") == data

    assert await asyncio.gather(*map(echo, range(20))) == [True] * 20


async def test_a_failure_keeps_its_code_and_status_and_ends_only_its_call(box):
    with pytest.raises(Fault) as missing:
        await box.read("missing")
    assert (missing.value.code, missing.value.status) == (
        "file-not-found",
        grpc.StatusCode.FAILED_PRECONDITION,
    )
    assert await box.destroy()
    with pytest.raises(Fault) as gone:
        await box.run("true")
    assert (gone.value.code, gone.value.status) == ("sandbox-not-found", grpc.StatusCode.NOT_FOUND)


async def test_output_that_nobody_reads_stalls_its_command_and_no_other(box):
    size = 8 * WINDOW
    unread = box.start("sh", "-c", f"head -c {size} /dev/zero; touch done")
    first = await unread.read()
    for _ in range(10):
        assert await box.sh("ls") == ""
    responses = [first, *[response async for response in unread]]
    assert sum(len(output.data) for response in responses for output in response.output) == size
    assert await box.sh("ls") == "done"


async def test_cancelling_a_call_kills_its_command(box):
    running = asyncio.create_task(box.run("sleep", "999"))
    await eventually(lambda: sleepers(box))
    running.cancel()
    await eventually(lambda: not sleepers(box))


async def test_a_batch_that_ends_fails_its_calls_and_kills_their_commands_and_a_new_one_follows(broker, box):
    class Tap:
        Gateway = Keep = None

        def Batch(self):
            self.call = broker.stub.Batch()
            return self.call

    box.stub = BatchedStub(tap := Tap())
    running = asyncio.create_task(box.run("sleep", "999"))
    await eventually(lambda: sleepers(box))
    tap.call.cancel()
    with pytest.raises(Fault) as lost:
        await running
    assert lost.value.code == "broker-lost"
    await eventually(lambda: not sleepers(box))
    assert await box.sh("echo again") == "again"


async def test_a_sandbox_opened_in_a_batch_lasts_as_long_as_its_call(broker):
    stub = BatchedStub(broker.stub)
    call = stub.Open(pb.OpenRequest(settings=SandboxSettings(provider="local")))
    events = [await call.read()]
    while not events[-1].ready.id:
        events.append(await call.read())
    box = OpenSandbox(stub, call, events)
    assert await box.sh("echo here") == "here" and processes(box.id)
    call.cancel()
    await eventually(lambda: not processes(box.id))


async def test_a_wrong_call_is_refused_by_itself(broker, box):
    command = pb.ExecRequest(sandbox=box.id, exec=Exec(argv=["sleep", "999"], open_stdin=True))
    flood = pb.ExecRequest(stdin=Stdin(data=bytes(WINDOW))).SerializeToString()
    parts = [
        pb.CallPart(call=1, method="Keep", message=b""),
        pb.CallPart(call=2, method="_channel", message=b""),
        pb.CallPart(call=3, method="KillAll", message=b"\xff"),
        pb.CallPart(call=4, method="KillAll", end=True),
        pb.CallPart(call=5, method="Exec", message=command.SerializeToString()),
        *[pb.CallPart(call=5, message=flood)] * 2,
        pb.CallPart(call=99, message=b"of no call", cancel=True),
        pb.CallPart(call=6, method="KillAll", message=pb.KillAllRequest(sandbox=box.id).SerializeToString()),
    ]
    call, ends = broker.stub.Batch(), {}
    await call.write(pb.BatchRequest(parts=parts))
    while len(ends) < 6:
        ends |= {part.call: (part.status, part.error.code) for part in (await call.read()).parts if part.end}
    assert ends == dict.fromkeys(range(1, 6), ("INVALID_ARGUMENT", "bad-request")) | {6: ("", "")}
    await call.done_writing()
    assert await call.code() == grpc.StatusCode.OK


async def test_a_caller_that_reads_nothing_is_not_read_either_until_it_catches_up():
    class Chatty:
        async def KillAll(self, request, context):
            await context.write(pb.ExecRequest(stdin=Stdin(data=bytes(WINDOW))))

    class Caller:
        def __init__(self):
            self.asked, self.answered, self.reading = 0, [], asyncio.Event()

        async def read(self):
            await asyncio.sleep(0)
            if self.asked == 40:
                await eventually(lambda: len(self.answered) == 40)
                return grpc.aio.EOF
            self.asked += 1
            return pb.BatchRequest(parts=[pb.CallPart(call=self.asked, method="KillAll", message=b"")])

        async def write(self, frame):
            await self.reading.wait()
            self.answered += [part.call for part in frame.parts if part.end]

    serving = asyncio.create_task(Batch(Chatty(), may_open=False).serve(caller := Caller()))
    for _ in range(200):
        await asyncio.sleep(0)
    assert 0 < caller.asked < 40
    caller.reading.set()
    await serving
    assert caller.answered == list(range(1, 41))
