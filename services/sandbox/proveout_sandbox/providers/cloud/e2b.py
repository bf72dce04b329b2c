"""E2B's sandboxes and their commands, through its SDK. Each carries its record in its metadata."""

import asyncio
import contextlib
import math
import os
import secrets
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any

import e2b
from e2b.connection_config import ApiParams, resolve_http_version

from proveout_common.rpc.faults import backoff
from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox.network_policy import is_online
from proveout_sandbox.providers.cloud.service import (
    MIB,
    Found,
    Machine,
    Process,
    Record,
    Terminal,
    Trouble,
    read_record,
)

_LONGEST_STDERR = 65536
_REATTACH_TRIES = 4
_KILLED = 128 + 9
_MARK = {"proveout": "sandbox"}
_ID, _RECORD = "proveout_id", "proveout_record"
_RECORD_ROOM = 2000
_PAGE = 100
# Metadata cannot change, so a sandbox shows that it is kept by ending later than a renewal would have it.
# The margin is for this host's clock.
_KEPT_MARGIN = 120.0
# The SDK gives these no status. The first that fits counts.
_STATUSES = (
    (e2b.AuthenticationException, 401),
    (e2b.RateLimitException, 429),
    (e2b.ServiceBusyException, 503),
    (e2b.SandboxNotRunningException, 410),
    (e2b.SandboxNotFoundException, 404),
)


class E2BMachine:
    def __init__(self, sandbox: e2b.AsyncSandbox) -> None:
        self._sandbox = sandbox

    async def upload(self, path: str, data: bytes) -> None:
        await self._sandbox.files.write(path, data, user="root")

    async def start(self, script: str, *, root: bool) -> Process:
        command = _Command(self._sandbox)
        await command.start(script, "root" if root else None)
        return command

    @contextlib.asynccontextmanager
    async def terminal(self, workdir: str, size: os.terminal_size, *, root: bool) -> AsyncIterator[Terminal]:
        output = _Output()
        handle = await self._sandbox.pty.create(
            _pty_size(size), output.pieces.put, user="root" if root else None, cwd=workdir, timeout=0
        )
        try:
            yield _Terminal(self._sandbox, handle, output)
        finally:
            await handle.disconnect()

    async def live_for(self, seconds: float) -> None:
        await self._sandbox.set_timeout(max(1, math.ceil(seconds)))

    async def keep_until(self, expires_at: float) -> float:
        await self.live_for(expires_at - time.time())
        return (await self._sandbox.get_info()).end_at.timestamp()

    async def destroy(self) -> None:
        await self._sandbox.kill()


class _Output:
    """Turns the SDK's callbacks into reads. While nobody reads, the SDK is held up."""

    def __init__(self) -> None:
        self.pieces: asyncio.Queue[Any] = asyncio.Queue(4)
        self.code = 0
        self.failure: Exception | None = None

    async def follow(self, handle: "e2b.AsyncCommandHandle[Any]") -> None:
        """Queues a command's output, and then None."""
        self.failure = None
        try:
            await handle.wait()
        except e2b.CommandExitException as error:
            # -1 stands for any signal.
            self.code = error.exit_code if error.exit_code > 0 else _KILLED
        except Exception as error:
            self.failure = error
        await self.pieces.put(None)


class _Command:
    _handle: "e2b.AsyncCommandHandle[None]"
    _following: "asyncio.Task[None]"

    def __init__(self, sandbox: e2b.AsyncSandbox) -> None:
        self._commands = sandbox.commands
        self._output = _Output()
        self._stderr = ""
        self._reattached = 0

    async def start(self, script: str, user: str | None) -> None:
        handle = await self._commands.run(
            script,
            background=True,
            user=user,
            cwd="/",
            on_stdout=self._output.pieces.put,
            on_stderr=self._complain,
            stdin=True,
            timeout=0,
            retain_output=False,
            # The default is a login shell, whose scripts may print.
            shell=["/bin/sh", "-c"],
        )
        self._follow(handle)

    async def read(self) -> str:
        while (piece := await self._output.pieces.get()) is None:
            if not self._output.failure:
                return ""
            await self._reattach(self._output.failure)
        self._reattached = 0
        return str(piece)

    async def send(self, data: bytes) -> None:
        await self._commands.send_stdin(self._handle.pid, data)

    async def close_stdin(self) -> None:
        await self._commands.close_stdin(self._handle.pid)

    async def result(self) -> tuple[int, str]:
        return self._output.code, self._stderr

    async def detach(self) -> None:
        self._following.cancel()
        await self._handle.disconnect()

    def _follow(self, handle: "e2b.AsyncCommandHandle[None]") -> None:
        self._handle = handle
        self._following = asyncio.create_task(self._output.follow(handle))

    def _complain(self, text: str) -> None:
        self._stderr = (self._stderr + text)[-_LONGEST_STDERR:]

    async def _reattach(self, failure: Exception) -> None:
        """Follows the command again after a cut. What it printed meanwhile is not sent again."""
        while not isinstance(failure, e2b.SandboxNotRunningException) and self._reattached < _REATTACH_TRIES:
            if self._reattached:
                await asyncio.sleep(backoff(self._reattached - 1))
            self._reattached += 1
            try:
                handle = await self._commands.connect(
                    self._handle.pid,
                    timeout=0,
                    on_stdout=self._output.pieces.put,
                    on_stderr=self._complain,
                    retain_output=False,
                )
            except Exception as error:
                failure = error
            else:
                return self._follow(handle)
        raise failure


class _Terminal:
    def __init__(
        self, sandbox: e2b.AsyncSandbox, handle: "e2b.AsyncCommandHandle[Any]", output: _Output
    ) -> None:
        self._pty, self._handle, self._output = sandbox.pty, handle, output

    async def send(self, data: bytes) -> None:
        await self._pty.send_stdin(self._handle.pid, data)

    async def resize(self, size: os.terminal_size) -> None:
        await self._pty.resize(self._handle.pid, _pty_size(size))

    async def show(self, write: Callable[[bytes], None]) -> int:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._output.follow(self._handle))
            while (piece := await self._output.pieces.get()) is not None:
                write(piece)
        if self._output.failure:
            raise self._output.failure
        return self._output.code


def _pty_size(size: os.terminal_size) -> e2b.PtySize:
    return e2b.PtySize(rows=size.lines, cols=size.columns)


class E2BService:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._api = ApiParams(
            api_key=environ["E2B_API_KEY"].strip(),
            domain=environ.get("E2B_DOMAIN"),
            api_url=environ.get("E2B_API_URL"),
            sandbox_url=environ.get("E2B_SANDBOX_URL"),
            http_version=resolve_http_version(environ.get("E2B_HTTP_VERSION") or None),
            # With E2B_DEBUG the SDK would only pretend to create and to kill.
            debug=False,
        )

    async def greet(self) -> None:
        await e2b.AsyncSandbox.list(e2b.SandboxQuery(metadata=_MARK), limit=1, **self._api).next_items()

    async def image_id(self, image: str) -> str:
        """Names a template by its latest build.

        E2B shows the builds of a team's own templates. Whether another exists shows on creation.
        """
        image = image or e2b.AsyncSandbox.default_template
        name, _, tag = image.partition(":")
        try:
            tags = await e2b.AsyncTemplate.get_tags(name, **self._api)
        except e2b.TemplateException as error:
            if error.status_code not in (400, 403, 404):
                raise
            return image
        return next((f"{image}@{one.build_id}" for one in tags if one.tag == (tag or "default")), image)

    async def create(self, record: Record, settings: SandboxSettings) -> Machine:
        sandbox = await e2b.AsyncSandbox.create(
            settings.image or None,
            timeout=math.ceil(record.term),
            metadata=_MARK | {_ID: record.id, _RECORD: record.text(_RECORD_ROOM)},
            allow_internet_access=is_online(settings),
            # Otherwise whoever learns its id reaches every port that a command opens.
            network={"allow_public_traffic": False},
            cpu_count=int(settings.cpus) or None,
            memory_mb=settings.memory_bytes // MIB or None,
            # The SDK repeats a create whose outcome it does not know. The broker's next try is a new one.
            idempotency_key=f"proveout-{record.id}-{secrets.token_hex(8)}",
            **self._api,
        )
        return E2BMachine(sandbox)

    async def attach(self, sandbox_id: str) -> Machine | None:
        for info in await self._find({_ID: sandbox_id}):
            if info.state == e2b.SandboxState.RUNNING:
                return E2BMachine(await e2b.AsyncSandbox.connect(info.sandbox_id, timeout=1, **self._api))
        return None

    async def destroy(self, sandbox_id: str) -> None:
        for info in await self._find({_ID: sandbox_id}):
            await e2b.AsyncSandbox.kill(info.sandbox_id, **self._api)

    async def list(self) -> Sequence[Found]:
        found = []
        for info in await self._find({}):
            if record := read_record(info.metadata.get(_RECORD, "")):
                end, is_paused = info.end_at.timestamp(), info.state != e2b.SandboxState.RUNNING
                is_kept = not is_paused and end > time.time() + record.term + _KEPT_MARGIN
                found.append(Found(record, end if is_kept else None, is_paused))
        return found

    def explain(self, error: Exception) -> Trouble:
        given = getattr(error, "status_code", None) or 0
        status = next((status for kind, status in _STATUSES if isinstance(error, kind)), given)
        return Trouble(status, str(error) or type(error).__name__)

    async def close(self) -> None:
        """Does nothing: the SDK's connections belong to the process."""

    async def _find(self, metadata: dict[str, str]) -> Sequence[e2b.SandboxInfo]:
        pages = e2b.AsyncSandbox.list(e2b.SandboxQuery(metadata=_MARK | metadata), limit=_PAGE, **self._api)
        found = []
        while pages.has_next:
            found += await pages.next_items()
        return found
