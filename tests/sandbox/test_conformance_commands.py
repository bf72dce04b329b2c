"""Commands behave alike on every provider."""

import asyncio
import hashlib
import random
import tracemalloc

import grpc
import pytest

from proveout_protos import guest_pb2 as guest
from proveout_protos import sandbox_pb2 as pb
from tests.support.brokers import eventually, fault_of, finish, unique

pytestmark = pytest.mark.slow

MIB = 1024 * 1024
COUNT_MARKED = """
import glob, sys
def command(path):
    try:
        return open(path, "rb").read().split(b"\\0")
    except OSError:
        return []
print(sum(command(path)[:2] == [b"sleep", sys.argv[1].encode()] for path in glob.glob("/proc/*/cmdline")))
"""


def long_time():
    """A number of seconds that no other sleep on the host has."""
    return f"999.{int(unique(), 16)}"


async def sleepers(sandbox, seconds):
    ran = await sandbox.run("python3", "-c", COUNT_MARKED, seconds)
    return int(ran.stdout)


async def test_a_command_has_its_input_folder_and_environment_and_gives_its_result(broker, target):
    async with broker.sandbox(target.settings(env={"A": "sandbox", "B": "sandbox"})) as sandbox:
        assert [event.WhichOneof("event") for event in sandbox.events] == ["creating", "ready"]
        await sandbox.sh("mkdir sub")
        script = 'cat; echo " $A $B $(pwd -P)"; echo oops >&2; exit 3'
        ran = await sandbox.run("sh", "-c", script, stdin=b"in", cwd="sub", env={"B": "command"})
        assert ran.stdout.decode() == f"in sandbox command {sandbox.info.workdir}/sub\n"
        assert (ran.stderr, ran.exit.code, ran.exit.timed_out) == (b"oops\n", 3, False)
        assert (await sandbox.run("no-such-program")).exit.code == 127


@pytest.mark.slow
async def test_a_gigabyte_of_output_keeps_its_head_and_tail(sandbox):
    script = "printf head; head -c 1000000000 /dev/zero; printf tail"
    ran = await sandbox.run("sh", "-c", script, output_limit=16 * MIB)
    assert (ran.stdout[:4], ran.stdout[-4:], len(ran.stdout)) == (b"head", b"tail", 16 * MIB)
    assert ran.dropped == 1_000_000_008 - 16 * MIB


@pytest.mark.slow
async def test_a_reader_that_stalls_holds_back_its_own_command_and_no_other(sandbox, target):
    size = target.size(200_000_000, 40_000_000)
    tracemalloc.start()
    try:
        flood = sandbox.start("sh", "-c", f"head -c {size} /dev/zero; touch done")
        received = sum(len(piece.data) for piece in (await flood.read()).output)
        for _ in range(20):
            assert await sandbox.sh("ls") == ""
        while (response := await flood.read()) is not grpc.aio.EOF:
            received += sum(len(piece.data) for piece in response.output)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert received == size
    assert peak < 32 * MIB


async def test_output_is_raw_bytes_even_when_a_character_is_split(sandbox):
    ran = await sandbox.run("sh", "-c", r"printf '\377\376\000\342'; sleep 0.1; printf '\202\254'")
    assert ran.stdout == b"\xff\xfe\x00" + "€".encode()


async def test_a_timeout_kills_every_descendant_and_keeps_the_output(sandbox):
    seconds = long_time()
    script = f"echo begun; trap '' TERM; (setsid sleep {seconds} &); sleep {seconds}"
    ran = await sandbox.run("sh", "-c", script, timeout=1)
    assert (ran.stdout, ran.exit.timed_out) == (b"begun\n", True)
    assert await sleepers(sandbox, seconds) == 0


async def test_a_background_process_lives_on_until_all_are_killed(sandbox):
    seconds = long_time()
    assert await sandbox.sh(f"echo kept > file; sleep {seconds} & echo ok") == "ok"
    assert (await sandbox.run("cat")).exit.code == 0

    async def it_sleeps():
        return await sleepers(sandbox, seconds) == 1

    await eventually(it_sleeps)
    await sandbox.stub.KillAll(pb.KillAllRequest(sandbox=sandbox.id))
    assert await sleepers(sandbox, seconds) == 0
    assert await sandbox.read("file") == b"kept\n"


async def test_cancelling_a_command_kills_its_tree_even_in_mid_flood(sandbox):
    seconds = long_time()
    call = sandbox.start("sh", "-c", f"setsid sleep {seconds} & yes")
    await call.read()

    async def it_sleeps():
        return await sleepers(sandbox, seconds) == 1

    async def it_is_dead():
        return await sleepers(sandbox, seconds) == 0

    await eventually(it_sleeps)
    call.cancel()
    await eventually(it_is_dead)


@pytest.mark.slow
async def test_a_hundred_megabytes_of_stdin_arrive_whole(sandbox, target):
    data = random.Random(1).randbytes(1_000_003) * target.size(100, 5)
    ran = await sandbox.run("sha256sum", stdin=data)
    assert ran.stdout.split()[0].decode() == hashlib.sha256(data).hexdigest()


async def test_input_that_a_command_never_reads_is_no_error(sandbox):
    assert await sandbox.sh("echo done", stdin=bytes(20 * MIB)) == "done"


async def test_a_command_can_be_talked_to(sandbox):
    call = sandbox.stub.Exec()
    await call.write(pb.ExecRequest(sandbox=sandbox.id, exec=guest.Exec(argv=["cat"], open_stdin=True)))
    for word in (b"one", b"two"):
        await call.write(pb.ExecRequest(stdin=guest.Stdin(data=word)))
        assert (await call.read()).output[0].data == word
    await call.done_writing()
    assert (await call.read()).HasField("exit")


async def test_commands_that_run_together_keep_their_output_apart(sandbox):
    scripts = [f"yes {n} | head -n 100000" for n in range(20)]
    printed = await asyncio.gather(*map(sandbox.sh, scripts))
    assert [text.split() for text in printed] == [[str(n)] * 100_000 for n in range(20)]


async def test_a_bad_request_is_refused_and_harms_nothing(sandbox):
    no_command = sandbox.stub.Exec(iter([pb.ExecRequest(sandbox=sandbox.id)]))
    for failing in (finish(no_command), sandbox.run("echo", "x" * 9 * MIB)):
        fault = await fault_of(failing)
        assert (fault.status, fault.code) == (grpc.StatusCode.INVALID_ARGUMENT, "bad-request")
    assert (await fault_of(sandbox.run("true", cwd="missing"))).code == "file-not-found"
    assert await sandbox.sh("echo alive") == "alive"
