"""A real sandbox broker behind real gRPC, and a client that makes its calls short to write."""

import asyncio
import contextlib
import hashlib
import os
import secrets
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import grpc
import psutil

from proveout_common.rpc.faults import Fault
from proveout_common.rpc.transport import GRPC_OPTIONS
from proveout_common.serving.server import serving
from proveout_protos import guest_pb2 as guest
from proveout_protos import sandbox_pb2 as pb
from proveout_protos.model_pb2 import SandboxSettings
from proveout_protos.sandbox_pb2_grpc import SandboxStub
from proveout_sandbox.service import SandboxService
from tests.support.fast import Fast

PIECE = 3 * 1024 * 1024


@dataclass
class Ran:
    exit: guest.Exit
    stdout: bytes
    stderr: bytes
    dropped: int


class OpenSandbox:
    def __init__(self, stub, call, events):
        self.stub, self.call, self.events = stub, call, events
        self.info = events[-1].ready
        self.id = self.info.id

    def start(self, *argv, **options):
        request = pb.ExecRequest(sandbox=self.id, exec=guest.Exec(argv=argv, **options))
        return self.stub.Exec(iter([request]))

    async def run(self, *argv, **options):
        return await finish(self.start(*argv, **options))

    async def sh(self, script, **options):
        """What a script that must succeed prints."""
        ran = await self.run("sh", "-c", script, **options)
        assert ran.exit.code == 0, ran
        return ran.stdout.decode().strip()

    async def put(self, *entries):
        await self.stub.WriteFiles(pb.WriteFilesRequest(sandbox=self.id, files={"entries": entries}))

    async def write(self, path, data, mode=None):
        for offset in range(0, len(data) or 1, PIECE):
            more = offset + PIECE < len(data)
            entry = guest.Entry(path=os.fsencode(path), kind=guest.ENTRY_KIND_FILE, mode=mode, more=more)
            entry.offset, entry.data = offset, data[offset : offset + PIECE]
            entry.sha256 = "" if more else hashlib.sha256(data).hexdigest()
            await self.put(entry)

    async def read(self, path):
        data = bytearray()
        while True:
            wanted = guest.FileRange(path=os.fsencode(path), offset=len(data), length=PIECE)
            response = await self.stub.ReadFiles(
                pb.ReadFilesRequest(sandbox=self.id, files={"ranges": [wanted]})
            )
            data += response.contents.contents[0].data
            if response.contents.contents[0].end:
                return bytes(data)

    async def tree(self, path):
        request = pb.ListFilesRequest(sandbox=self.id, files={"path": os.fsencode(path), "recursive": True})
        return {entry.path: entry for entry in (await self.stub.ListFiles(request)).listing.entries}

    async def keep(self, seconds):
        return (await self.stub.Keep(pb.KeepRequest(sandbox=self.id, seconds=seconds))).sandbox

    async def destroy(self):
        return (await self.stub.Destroy(pb.DestroyRequest(sandbox=self.id))).existed


class BrokerClient:
    def __init__(self, channel):
        self.channel = channel
        self.stub = SandboxStub(channel)

    async def prepare(self, settings, dry_run=False):
        return await self.stub.Prepare(pb.PrepareRequest(settings=settings, dry_run=dry_run))

    async def open(self, settings, **fields):
        call = self.stub.Open(pb.OpenRequest(settings=settings, **fields))
        events = [await call.read()]
        while not events[-1].HasField("ready"):
            events.append(await call.read())
        return OpenSandbox(self.stub, call, events)

    @contextlib.asynccontextmanager
    async def sandbox(self, settings, **fields):
        sandbox = await self.open(settings, **fields)
        try:
            yield sandbox
        finally:
            await sandbox.destroy()

    async def listed(self):
        return {
            info.id: info for info in (await self.stub.ListSandboxes(pb.ListSandboxesRequest())).sandboxes
        }

    async def prune(self, include_kept=False):
        return {
            info.id for info in (await self.stub.Prune(pb.PruneRequest(include_kept=include_kept))).destroyed
        }

    async def destroy(self, sandbox_id):
        return (await self.stub.Destroy(pb.DestroyRequest(sandbox=sandbox_id))).existed


@dataclass
class Target:
    """A provider under test: the environment of its brokers, and its usual settings."""

    name: str
    environ: dict
    base: SandboxSettings

    def settings(self, **changes):
        settings = SandboxSettings()
        settings.CopyFrom(self.base)
        settings.MergeFrom(SandboxSettings(**changes))
        return settings

    def size(self, full, reduced):
        """How large a test's load is. A cloud takes the reduced one, since all of it travels as JSON."""
        # Its stream is that of a bare sandbox.
        return reduced if self.name == "landlock" else full

    def remains(self, sandbox_id):
        """What the host or the engine still has of a sandbox, looked up without a broker."""
        if self.name == "docker":
            return containers(f"proveout.sandbox={sandbox_id}")
        return [*Path(self.environ["TMPDIR"]).glob(f"*{sandbox_id}*"), *processes(sandbox_id)]


def broker_environ(temporary, *, docker=False, **more):
    """Without `docker`, the engine is one that does not exist."""
    names = ("PATH", "HOME", "DOCKER_HOST", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY")
    environ = {name: os.environ[name] for name in names if name in os.environ} | {"TMPDIR": str(temporary)}
    return environ | ({} if docker else {"DOCKER_HOST": f"unix://{temporary}/no-engine"}) | more


@contextlib.asynccontextmanager
async def running_broker(environ, **options):
    with tempfile.TemporaryDirectory() as folder:
        address = f"unix:{folder}/broker"
        async with (
            grpc.aio.insecure_channel(address, options=GRPC_OPTIONS) as channel,
            serving(address, SandboxService(environ, **options)),
        ):
            yield BrokerClient(channel)


_SERVE = """
import asyncio, os, sys
from proveout_common.serving.server import serving
from proveout_sandbox.service import SandboxService

async def main():
    async with serving(sys.argv[1], SandboxService(os.environ)):
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)

asyncio.run(main())
"""


@contextlib.asynccontextmanager
async def broker_process(environ, python=sys.executable, cwd=None):
    """Yields a client and the process, which must write nothing to its terminal."""
    Fast.leave_out()
    with tempfile.TemporaryDirectory() as folder:
        address, pipe = f"unix:{folder}/broker", asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            python, "-c", _SERVE, address, env=environ, cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe
        )
        try:
            assert await process.stdout.readline() == b"ready\n", await process.stderr.read()
            async with grpc.aio.insecure_channel(address, options=GRPC_OPTIONS) as channel:
                yield BrokerClient(channel), process
        finally:
            process.stdin.close()
            printed = await process.communicate()
        assert printed == (b"", b"")


async def finish(call):
    responses = [response async for response in call]
    output = [piece for response in responses for piece in response.output]
    assert responses[-1].HasField("exit")
    return Ran(
        responses[-1].exit,
        b"".join(piece.data for piece in output if not piece.is_stderr),
        b"".join(piece.data for piece in output if piece.is_stderr),
        sum(piece.dropped for piece in output),
    )


async def fault_of(awaitable):
    try:
        result = await awaitable
    except grpc.RpcError as error:
        return Fault.from_rpc(error, "sandbox")
    raise AssertionError(f"the call did not fail: {result}")


async def eventually(condition, timeout=60):
    """Waits for a condition, which is a coroutine function or a function that may block."""
    deadline = time.monotonic() + timeout
    while True:
        value = await (
            condition() if asyncio.iscoroutinefunction(condition) else asyncio.to_thread(condition)
        )
        if value:
            return value
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.05)


def containers(label):
    from tests.support.docker_images import engine

    return engine().api.containers(all=True, filters={"label": label})


def processes(sandbox_id):
    """The live processes of a local sandbox."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get("PROVEOUT_SANDBOX") == sandbox_id:
                found.append(process)
    return found


def unique():
    return secrets.token_hex(6)
