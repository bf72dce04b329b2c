"""One E2B sandbox, and its commands."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import e2b

from proveout_common.rpc.backoff import backoff
from proveout_sandbox.providers.cloud.service import Process, Terminal

_LONGEST_STDERR = 65536
_REATTACH_TRIES = 4
_KILLED = 128 + 9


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
        """Adds None after the last piece."""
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
        """What the command printed meanwhile is not sent again."""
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
