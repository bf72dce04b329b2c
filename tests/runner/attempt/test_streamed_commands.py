"""Commands whose output is read as it comes, and whose stdin stays open."""

import asyncio

import pytest

from proveout_common.rpc.faults import Fault
from proveout_protos.guest_pb2 import Exec
from proveout_protos.model_pb2 import SandboxSettings
from proveout_protos.sandbox_pb2 import OpenRequest
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.attempt.workspace import OUTPUT_LIMIT, Workspace
from proveout_runner.broker.sandbox import Sandbox
from proveout_runner.broker.services import EmbeddedBroker
from proveout_runner.evidence.masking import Masker
from tests.support.brokers import broker_environ, running_broker
from tests.support.bubblewrap import WITHOUT_ISOLATION


def ignore(*_):
    pass


@pytest.fixture(scope="module")
async def broker(tmp_path_factory):
    environ = broker_environ(tmp_path_factory.mktemp("broker"), **WITHOUT_ISOLATION)
    async with running_broker(environ) as broker:
        yield broker


@pytest.fixture
async def workspace(broker):
    sandbox = Sandbox(EmbeddedBroker(broker.stub), ignore)
    await sandbox.open(
        OpenRequest(settings=SandboxSettings(provider="local", allow_unisolated=True)), ignore, ignore
    )
    yield Workspace(sandbox, Recorder(ignore, ignore), Masker({}, ()))
    await sandbox.destroy()
    sandbox.hang_up()


async def test_a_reader_gets_all_of_the_output_and_the_record_its_two_ends(workspace):
    size, sizes = OUTPUT_LIMIT + 1000, []
    script = f"printf first; head -c {size} /dev/zero; printf last"
    command = await workspace.run(
        Exec(argv=["sh", "-c", script]), on_output=lambda o: sizes.append(len(o.data))
    )
    assert sum(sizes) == size + 9
    assert command.truncated and len(command.stdout) < OUTPUT_LIMIT / 8
    assert command.stdout.startswith("first") and command.stdout.endswith("last")


async def test_a_process_answers_each_write_and_ends_with_its_stdin(workspace):
    outputs = asyncio.Queue()
    process = workspace.start(Exec(argv=["cat"]), outputs.put_nowait)
    for line in (b"one\n", b"two\n"):
        await process.write(line)
        assert (await outputs.get()).data == line
    await process.close_stdin()
    command = await process.wait()
    assert (command.exit_code, command.stdout) == (0, "one\ntwo\n")


async def test_ending_the_agent_lets_a_process_leave_by_itself(workspace, monkeypatch):
    monkeypatch.setattr("proveout_runner.attempt.workspace._LEAVING_TIME", 60)
    process = workspace.start(Exec(argv=["sh", "-c", "cat; echo flushed"]), ignore)
    await workspace.end_agent()
    command = await process.wait()
    assert (command.exit_code, command.stdout) == (0, "flushed\n")


async def test_ending_the_agent_frees_whoever_writes_to_a_process_that_does_not_read(workspace):
    started = asyncio.Event()
    process = workspace.start(Exec(argv=["sh", "-c", "echo up; sleep 600"]), lambda output: started.set())
    writing = asyncio.gather(*(process.write(bytes(2**20)) for _ in range(80)))
    await started.wait()
    assert not writing.done()
    await workspace.end_agent()
    await writing
    with pytest.raises(Fault, match="was ended"):
        await process.wait()
