"""One Vercel sandbox, and its commands."""

import contextlib
import math
import os
import subprocess
import time
from collections.abc import AsyncIterator, Callable, Iterator

from vercel import sandbox as sdk

from proveout_sandbox.providers.cloud.service import Process, Terminal
from proveout_sandbox.providers.vercel.tags import UNTIL


def api_error(error: BaseException | None) -> sdk.SandboxApiError | None:
    """The answer behind an error. The SDK wraps those to uploads and input."""
    while error and not isinstance(error, sdk.SandboxApiError):
        error = error.__cause__
    return error if isinstance(error, sdk.SandboxApiError) else None


@contextlib.contextmanager
def unless_gone() -> Iterator[None]:
    try:
        yield
    except sdk.SandboxApiError as error:
        if error.status_code not in (404, 410):
            raise


class VercelMachine:
    """`asked_at` is the monotonic time at which it was asked for, which is no later than its start."""

    def __init__(self, sandbox: sdk.Sandbox, asked_at: float | None = None) -> None:
        self._sandbox = sandbox
        self._started = asked_at or time.monotonic()

    async def upload(self, path: str, data: bytes) -> None:
        await self._session.fs.write_bytes(path, data)

    async def start(self, script: str, *, root: bool) -> Process:
        process = await self._session.create_process(
            "/bin/sh", ["-c", script], cwd="/", sudo=root, stdin=subprocess.PIPE
        )
        return _Command(process)

    @contextlib.asynccontextmanager
    async def terminal(self, workdir: str, size: os.terminal_size, *, root: bool) -> AsyncIterator[Terminal]:
        async with self._session.open_interactive(
            cwd=workdir, sudo=root, cols=size.columns, rows=size.lines
        ) as session:
            yield _Terminal(session)

    async def live_for(self, seconds: float) -> None:
        """Vercel only adds to a limit, which counts from the start."""
        limit = self._session.execution_time_limit
        lacking = time.monotonic() - self._started + seconds - (limit.total_seconds() if limit else 0)
        if lacking > 0:
            await self._session.extend_execution_time_limit(math.ceil(lacking))

    async def keep_until(self, expires_at: float) -> float:
        await self.live_for(expires_at - time.time())
        until = math.floor(expires_at)
        await self._sandbox.update(tags=(self._sandbox.tags or {}) | {UNTIL: str(until)})
        return until

    async def destroy(self) -> None:
        # Deleting is what counts, and Vercel refuses to stop one that is stopping.
        with contextlib.suppress(sdk.SandboxApiError):
            await self._sandbox.stop()
        with unless_gone():
            await self._sandbox.destroy(delete_orphan_snapshots=True)

    @property
    def _session(self) -> sdk.SandboxRuntimeSession:
        """A call on the sandbox itself would start a stopped one again, without a word."""
        if self._sandbox.current_session is None:
            raise sdk.SandboxResponseError("The sandbox has no session")
        return self._sandbox.current_session


class _Command:
    """After a cut, the SDK reads the output again and skips what it has had."""

    def __init__(self, process: sdk.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr

    async def read(self) -> str:
        return await self._stdout.readline()

    async def send(self, data: bytes) -> None:
        await self._stdin.send(data)

    async def close_stdin(self) -> None:
        await self._stdin.aclose()

    async def result(self) -> tuple[int, str]:
        code = await self._process.wait()
        return 128 - code if code < 0 else code, await self._stderr.read()

    async def detach(self) -> None:
        await self._stdout.aclose()
        await self._stderr.aclose()


class _Terminal:
    def __init__(self, session: sdk.InteractiveSession) -> None:
        self._session = session

    async def send(self, data: bytes) -> None:
        await self._session.stream.send(data)

    async def resize(self, size: os.terminal_size) -> None:
        await self._session.resize(size.columns, size.lines)

    async def show(self, write: Callable[[bytes], None]) -> int:
        async for piece in self._session.stream:
            write(piece)
        return await self._session.wait() or 0
