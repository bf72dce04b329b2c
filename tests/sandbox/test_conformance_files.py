"""Files, the ledger and tunnels behave alike on every provider."""

import asyncio
import hashlib
import random
from collections import defaultdict

import grpc
import pytest

from proveout_protos import guest_pb2 as guest
from proveout_protos import model_pb2 as model
from proveout_protos import sandbox_pb2 as pb
from tests.support.brokers import fault_of

ECHO_CLIENT = """
import hashlib, os, socket, sys, threading
data = os.urandom(int(sys.argv[2]))
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as connection:
    def send():
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
    threading.Thread(target=send).start()
    print(connection.makefile("rb").read() == data)
"""


@pytest.mark.slow
async def test_two_hundred_megabytes_go_in_and_come_out_whole(sandbox, target):
    data = random.Random(2).randbytes(1_000_003) * target.size(200, 7)
    await sandbox.write("big", data)
    assert (await sandbox.sh("sha256sum big")).split()[0] == hashlib.sha256(data).hexdigest()
    assert await sandbox.read("big") == data


async def test_odd_names_modes_and_empty_folders_arrive_as_they_are(sandbox):
    names = [b"with space", b"new\nline", b"-rf", "naïve 文件".encode(), b"not-utf8-\xff", b"$(touch x)"]
    for name in names:
        await sandbox.write(b"tree/" + name, name)
    await sandbox.write("tree/run", b"#!/bin/sh\necho ran\n", mode=0o750)
    await sandbox.put(
        guest.Entry(path=b"tree/empty", kind=guest.ENTRY_KIND_DIRECTORY, mode=0o700),
        guest.Entry(path=b"tree/link", kind=guest.ENTRY_KIND_SYMLINK, data=b"run"),
    )
    tree = await sandbox.tree("tree")
    assert set(tree) == {b"", b"run", b"empty", b"link", *names}
    assert [await sandbox.read(b"tree/" + name) for name in names] == names
    assert await sandbox.sh("tree/link; stat -c %a tree/run tree/empty tree/-rf") == "ran\n750\n700\n644"


async def test_a_write_replaces_a_symlink_or_a_read_only_file(sandbox):
    await sandbox.sh("echo safe > victim; ln -s victim linked; echo old > locked; chmod 400 locked")
    await sandbox.write("linked", b"test one\n")
    await sandbox.write("locked", b"test two\n")
    assert await sandbox.sh("test ! -L linked && cat victim linked locked") == "safe\ntest one\ntest two"


async def test_a_refusal_by_the_guest_keeps_its_code(sandbox):
    await sandbox.sh("mkdir folder")
    missing = await fault_of(sandbox.read("missing.txt"))
    assert (missing.status, missing.code) == (grpc.StatusCode.FAILED_PRECONDITION, "file-not-found")
    assert "missing.txt" in str(missing)
    assert (await fault_of(sandbox.read("folder"))).code == "is-a-directory"
    assert await sandbox.tree("missing") == {}


async def test_the_diff_has_what_a_turn_changed_and_every_blob(sandbox):
    async def snapshot(**fields):
        await sandbox.stub.Snapshot(pb.SnapshotRequest(sandbox=sandbox.id, snapshot=fields))

    await sandbox.sh("echo one > edited; echo two > deleted")
    await snapshot()
    large = random.Random(3).randbytes(5_000_000)
    await sandbox.write("added", large)
    await sandbox.sh("echo more >> edited; rm deleted")
    await snapshot(turn=0)
    await sandbox.write("hidden-test", b"not the agent's")
    await snapshot()

    diff, blobs = model.Diff(), defaultdict(bytes)
    async for response in sandbox.stub.Diff(pb.DiffRequest(sandbox=sandbox.id)):
        for part in response.parts:
            diff.MergeFrom(part.diff)
            blobs[part.blob.sha256] += part.blob.data
    assert {file.path: file.change for file in diff.files} == {
        "added": model.CHANGE_KIND_ADDED,
        "edited": model.CHANGE_KIND_MODIFIED,
        "deleted": model.CHANGE_KIND_DELETED,
    }
    assert blobs[hashlib.sha256(large).hexdigest()] == large
    assert b"+more" in blobs[diff.patch_sha256]


async def test_a_tunnel_carries_connections_both_ways_with_the_network_off(broker, target):
    async def echo(call):
        while (response := await call.read()) is not grpc.aio.EOF:
            await call.write(pb.TunnelRequest(frame=response.frame))

    settings = target.settings() if target.name == "bare" else target.settings(network=False)
    async with broker.sandbox(settings) as sandbox:
        call = broker.stub.Tunnel()
        await call.write(pb.TunnelRequest(sandbox=sandbox.id))
        port = str((await call.read()).port)
        echoing = asyncio.create_task(echo(call))
        clients = [
            sandbox.run("python3", "-c", ECHO_CLIENT, port, size) for size in ("5", "6000000", "70000")
        ]
        assert [ran.stdout for ran in await asyncio.gather(*clients)] == [b"True\n"] * 3
        await call.done_writing()
        await echoing
        assert (
            b"ConnectionRefusedError" in (await sandbox.run("python3", "-c", ECHO_CLIENT, port, "1")).stderr
        )
