"""Vercel's sandboxes and their commands, through its SDK.

Each is named for its id, and carries its record and expiry in its tags, of which it may have five short ones.
"""

import base64
import contextlib
import functools
import math
import os
import subprocess
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence

import httpx2
from vercel import sandbox as sdk
from vercel.oidc import decode_oidc_payload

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
from proveout_sandbox.providers.cloud.vendors import OIDC_VARIABLE, TOKEN_VARIABLES

UNTIL = "proveout-until"
_PIECES = [f"proveout-{number}" for number in range(1, 5)]
_LONGEST_VALUE = 252
_PREFIX = "proveout-"
_OURS = sdk.SandboxQueryByName(name_prefix=_PREFIX)
_PAGE = 50
_DEFAULT_IMAGE = "vercel/sandbox/universal:latest"
_MIB_PER_CPU = 2048
_LIVE = (sdk.SandboxStatus.PENDING, sdk.SandboxStatus.RUNNING)
_LONGEST_WAIT = 60.0


def tags_of(record: Record) -> dict[str, str]:
    room = len(_PIECES) * _LONGEST_VALUE * 3 // 4
    text = base64.urlsafe_b64encode(record.text(room).encode()).decode().rstrip("=")
    starts = range(0, len(text), _LONGEST_VALUE)
    return {name: text[start : start + _LONGEST_VALUE] for name, start in zip(_PIECES, starts, strict=False)}


def record_in(tags: Mapping[str, str]) -> Record | None:
    try:
        return read_record(base64.urlsafe_b64decode("".join(tags.get(name, "") for name in _PIECES) + "=="))
    except ValueError:
        return None


def expiry_in(tags: Mapping[str, str]) -> float | None:
    until = tags.get(UNTIL, "")
    return float(until) if until.isdecimal() else None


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
    """One Vercel sandbox. `asked_at` is the monotonic time of its request, no later than its start."""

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
        """Extends its life. Vercel only adds to a limit, which counts from the start."""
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
        """Its current session. A call on the sandbox itself would silently start a stopped one."""
        if self._sandbox.current_session is None:
            raise sdk.SandboxResponseError("The sandbox has no session")
        return self._sandbox.current_session


class _Command:
    """A running command. After a cut, the SDK reads the output again and skips what it has had."""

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


class VercelService:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        options = sdk.SandboxServiceOptions(
            base_url=environ.get("PROVEOUT_VERCEL_URL"),
            credentials_factory=self._credentials,
            region=environ.get("VERCEL_REGION"),
        )
        # Each sandbox holds a connection for its output, so the SDK's 100 would starve their input.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
        connections = functools.partial(httpx2.AsyncClient, timeout=60, limits=limits)
        self._client = sdk.SandboxClient.create(options=options, httpx_client_factory=connections)

    async def greet(self) -> None:
        await anext(self._client.query_sandboxes(query=_OURS, page_size=1), None)

    async def image_id(self, image: str) -> str:
        """The name as given: Vercel resolves a tag only as it creates a sandbox."""
        return image or _DEFAULT_IMAGE

    async def create(self, record: Record, settings: SandboxSettings) -> Machine:
        memory = settings.memory_bytes // MIB
        cpus = int(settings.cpus) or memory // _MIB_PER_CPU
        is_cut_off = not is_online(settings)
        asked_at = time.monotonic()
        sandbox = await self._client.create_sandbox(
            name=_PREFIX + record.id,
            image=settings.image or None,
            execution_time_limit=record.term,
            resources=sdk.SandboxResources(vcpus=cpus, memory=memory or None) if cpus else None,
            # Otherwise its disk would be stored, and billed, when it stops.
            persistent=False,
            network_policy=sdk.NetworkPolicy.deny_all() if is_cut_off else None,
            tags=tags_of(record),
        )
        return VercelMachine(sandbox, asked_at)

    async def attach(self, sandbox_id: str) -> Machine | None:
        with unless_gone():
            sandbox = await self._client.get_sandbox(name=_PREFIX + sandbox_id)
            return VercelMachine(sandbox) if sandbox.status in _LIVE else None
        return None

    async def destroy(self, sandbox_id: str) -> None:
        with unless_gone():
            sandbox = await self._client.get_sandbox(name=_PREFIX + sandbox_id)
            await VercelMachine(sandbox).destroy()

    async def list(self) -> Sequence[Found]:
        found = []
        async for sandbox in self._client.query_sandboxes(query=_OURS, page_size=_PAGE):
            tags, has_stopped = sandbox.tags or {}, sandbox.status not in (*_LIVE, None)
            # A fork has the tags of its source.
            if (record := record_in(tags)) and sandbox.name == _PREFIX + record.id:
                found.append(Found(record, None if has_stopped else expiry_in(tags), has_stopped))
        return found

    def explain(self, error: Exception) -> Trouble:
        said = str(error) or type(error).__name__
        if isinstance(error, sdk.SandboxCredentialsError):
            return Trouble(401, said)
        if not (answer := api_error(error)):
            return Trouble(0, said)
        wait = 0.0
        with contextlib.suppress(ValueError):
            wait = min(_LONGEST_WAIT, max(0.0, float(answer.response.headers.get("retry-after", ""))))
        return Trouble(answer.status_code, str(answer), wait)

    async def close(self) -> None:
        await self._client.aclose()

    async def _credentials(self) -> sdk.SandboxCredentials:
        token, team, project = (self._environ.get(name, "").strip() for name in TOKEN_VARIABLES)
        if token and team and project:
            return sdk.SandboxCredentials(token, team, project)
        token = self._environ[OIDC_VARIABLE].strip()
        try:
            claims = decode_oidc_payload(token)
            return sdk.SandboxCredentials(token, team or claims["owner_id"], project or claims["project_id"])
        except Exception:
            raise sdk.SandboxCredentialsError(f"{OIDC_VARIABLE} names no team and project") from None
