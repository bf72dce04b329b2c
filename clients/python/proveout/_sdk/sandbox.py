"""Commands and files in an attempt's sandbox, and `t.verifier`, which gives a fresh one."""

import asyncio
import math
import os
import posixpath
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from proveout._sdk import transfers
from proveout._sdk.errors import AttemptError
from proveout._sdk.runtime import Caller, Runtime
from proveout._sdk.transfers import HostPath
from proveout._sdk.wire import wire_text
from proveout_common.matching.previews import preview
from proveout_common.text.i18n import N_
from proveout_protos.guest_pb2 import Done, Exec, ListFiles
from proveout_protos.model_pb2 import SourceLine
from proveout_protos.worker_pb2 import FillVerifier, WorkerMessage

_T = TypeVar("_T")

SandboxPath = str | os.PathLike[str]

_LARGEST_STDIN = 256 * 1024 * 1024
_LARGEST_COMMAND = 2 * 1024 * 1024

Paths = SandboxPath | Iterable[SandboxPath]


@dataclass(frozen=True, kw_only=True)
class CommandResult:
    """How a command ended.

    Args:
        exit_code: 128 + n after signal n, and 127 if the program was not found.
        timed_out: The command's own timeout passed, and it was killed with all that it started.
        truncated: A stream passed 16 MiB, so its middle was dropped.
    """

    exit_code: int
    stdout: str = ""
    stderr: str = ""
    timed_out: bool = False
    truncated: bool = False
    duration: float = 0.0

    def __bool__(self) -> bool:
        """True if the command succeeded, so that `assert await t.sandbox.run(...)` means what it says."""
        return self.exit_code == 0 and not self.timed_out


class Sandbox:
    """Runs commands and moves files in a sandbox. Paths are relative to its work directory.

    Await each method. In a plain `def` it blocks instead.
    """

    _by_eval = False

    def __init__(self, runtime: Runtime, *, by_agent: bool = False, verifier: int = 0) -> None:
        if not runtime.has_sandbox:
            raise AttemptError(
                "no-sandbox",
                N_(
                    "The experiment {experiment} has no sandbox. "
                    "Give it one, as in Experiment(sandbox=local()), with local from proveout.sandboxes."
                ).format(experiment=runtime.start.experiment),
            )
        self._runtime = runtime
        self._by_agent = by_agent
        self._verifier = verifier

    def run(
        self,
        argv: Sequence[str | os.PathLike[str]],
        *,
        cwd: SandboxPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes | None = None,
        timeout: float | None = None,
        root: bool = False,
    ) -> Coroutine[Any, Any, CommandResult]:
        """Runs a program, with no shell. A non-zero exit or its own timeout is a result, not an exception."""
        if isinstance(argv, str | bytes):
            raise TypeError(
                N_(
                    'run() takes a list of arguments, as in run(["ls", "-l"]). '
                    "For a command line, use shell()."
                )
            )
        command = _command(argv, cwd, env, stdin, timeout, root)
        return self._change("sandbox.run", self._exec, command)

    def shell(
        self,
        script: str,
        *,
        cwd: SandboxPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes | None = None,
        timeout: float | None = None,
        root: bool = False,
    ) -> Coroutine[Any, Any, CommandResult]:
        """Runs a script with `sh -c`."""
        if not isinstance(script, str):
            raise TypeError(N_("shell() takes a script as one str. For a list of arguments, use run()."))
        command = _command(["sh", "-c", script], cwd, env, stdin, timeout, root)
        return self._change("sandbox.shell", self._exec, command)

    def write(self, path: SandboxPath, content: str | bytes) -> Coroutine[Any, Any, None]:
        """Writes a file, text as UTF-8, with any missing folders. A symlink is replaced, not followed."""
        return self._change(
            "sandbox.write", transfers.write, _path(path), _bytes(content, "A file's content")
        )

    def read(self, path: SandboxPath, *, default: str | None = None) -> Coroutine[Any, Any, str]:
        """A file's text, or `default` if no file is there. Bytes that are not UTF-8 become U+FFFD."""
        return self._operation("sandbox.read", self._read_text, _path(path), default)

    def read_bytes(self, path: SandboxPath) -> Coroutine[Any, Any, bytes]:
        return self._operation("sandbox.read_bytes", transfers.read, _path(path))

    def exists(self, path: SandboxPath) -> Coroutine[Any, Any, bool]:
        return self._operation("sandbox.exists", self._exists, _path(path))

    def upload(self, host_path: HostPath, to: SandboxPath = ".") -> Coroutine[Any, Any, None]:
        """Copies a project file, or all that a folder holds, with modes and symlinks.

        A file keeps its name if `to` is a folder or ends in "/". Otherwise `to` is its new path.
        """
        target = os.fsdecode(_path(to))
        return self._change(
            "sandbox.upload", transfers.upload, transfers.host_file(self._runtime, host_path), target
        )

    def download(self, path: SandboxPath, to: HostPath) -> Coroutine[Any, Any, None]:
        """Copies a file, or all that a folder holds, to the host. Nothing is written outside `to`.

        A file keeps its name if `to` is a folder or ends in "/". Otherwise `to` is its new path.
        """
        return self._operation("sandbox.download", transfers.download, _path(path), os.fspath(to))

    def _operation(
        self, name: str, begin: Callable[..., Coroutine[Any, Any, _T]], *arguments: object
    ) -> Coroutine[Any, Any, _T]:
        runtime = self._runtime
        return runtime.operation(
            name, lambda source: begin(Caller(runtime, source, self._by_agent, self._verifier), *arguments)
        )

    def _change(
        self, name: str, begin: Callable[..., Coroutine[Any, Any, _T]], *arguments: object
    ) -> Coroutine[Any, Any, _T]:
        """An operation that verifiers repeat, if it comes before the first turn."""

        def take(caller: Caller) -> Coroutine[Any, Any, _T]:
            return self._runtime.state.set_up.take(
                lambda by: begin(by, *arguments), caller, by_eval=self._by_eval
            )

        return self._operation(name, take)

    async def _exec(self, caller: Caller, message: WorkerMessage) -> CommandResult:
        if caller.verifier:
            # Sending changes a message, and several verifiers may be repeating this one.
            message = WorkerMessage(exec=message.exec)
        command = (await caller.request(message)).command
        return CommandResult(
            exit_code=command.exit_code,
            stdout=command.stdout,
            stderr=command.stderr,
            timed_out=command.timed_out,
            truncated=command.truncated,
            duration=command.duration,
        )

    async def _read_text(self, caller: Caller, path: bytes, default: str | None) -> str:
        try:
            return (await transfers.read(caller, path)).decode("utf-8", "replace")
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            if default is None:
                raise
            return default

    async def _exists(self, caller: Caller, path: bytes) -> bool:
        try:
            answer = await caller.request(WorkerMessage(list_files=ListFiles(path=path)))
        except NotADirectoryError:
            return False
        return len(answer.file_listing.entries) > 0


def _command(
    argv: Sequence[str | os.PathLike[str]],
    cwd: SandboxPath | None,
    env: Mapping[str, str] | None,
    stdin: str | bytes | None,
    timeout: float | None,
    root: bool,
) -> WorkerMessage:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        problem = N_("A command's timeout is a number of seconds above 0, not {given}.")
        raise ValueError(problem.format(given=repr(timeout)))
    command = Exec(
        argv=[_text(argument, "An argument") for argument in argv],
        cwd="" if cwd is None else _text(cwd, "cwd"),
        env={
            _text(name, "A name in env"): _text(value, f"env[{name!r}]")
            for name, value in (env or {}).items()
        },
        timeout=None if timeout == math.inf else timeout,
        root=bool(root),
    )
    if not command.argv:
        raise ValueError("run() needs a program to run, but the list is empty.")
    if command.ByteSize() > _LARGEST_COMMAND:
        problem = N_("A command's arguments and env can take 2 MiB. Pass more as stdin= or in a file.")
        raise ValueError(problem)
    message = WorkerMessage(exec=command)
    if stdin is not None:
        data = _bytes(stdin, "stdin")
        if len(data) > _LARGEST_STDIN:
            problem = N_("A command's stdin can take 256 MiB. Upload more as a file, and redirect from it.")
            raise ValueError(problem)
        message.exec.stdin = data
    return message


def _text(value: object, what: str) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str or a path, not {preview(value, 80)}.")
    if "\0" in text:
        raise ValueError(f"{what} cannot hold a NUL character: {preview(text, 80)}.")
    return wire_text(text)


def _path(path: SandboxPath) -> bytes:
    if not _text(path, "A path"):
        raise ValueError(N_('A path cannot be empty. The work directory is ".".'))
    return os.fsencode(path)


def _bytes(content: object, what: str) -> bytes:
    if isinstance(content, str):
        return wire_text(content).encode()
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    raise TypeError(f"{what} must be a str or bytes, not {type(content).__name__}.")


class Verifier:
    """A fresh sandbox in which to test what the agent made. Use `async with`, or `with` in a plain `def`."""

    def __init__(self, runtime: Runtime, paths: Paths, exclude: Paths, setup: bool) -> None:
        self._runtime = runtime
        self._wanted = FillVerifier(paths=_patterns(paths, "paths"), exclude=_patterns(exclude, "exclude"))
        self._setup = setup
        self._number = 0

    async def __aenter__(self) -> Sandbox:
        return await self._runtime.operation("t.verifier", self._enter)

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def __enter__(self) -> Sandbox:
        if asyncio._get_running_loop() is not None:
            raise TypeError("In an async function, write `async with t.verifier(...) as box:`.")
        return cast(Sandbox, self._runtime.operation("t.verifier", self._enter))

    def __exit__(self, *_: object) -> None:
        self._runtime.notify(WorkerMessage(verifier=self._number, close_verifier=Done()))

    async def _enter(self, source: SourceLine) -> Sandbox:
        if self._number:
            raise RuntimeError("This verifier has been entered before. Call t.verifier(...) for each block.")
        runtime = self._runtime
        number = self._number = runtime.state.new_verifier()
        box = Sandbox(runtime, verifier=number)
        caller = Caller(runtime, source, verifier=number)
        try:
            await caller.request(WorkerMessage(open_verifier=Done()))
            await runtime.state.set_up.repeat(runtime, number, with_evals=self._setup)
            if self._wanted.paths:
                await caller.request(WorkerMessage(fill_verifier=self._wanted))
        except BaseException:
            self.__exit__()
            raise
        return box


def _patterns(given: Paths, name: str) -> list[str]:
    several = [given] if isinstance(given, str | os.PathLike) else given
    if not isinstance(several, Iterable) or isinstance(several, bytes):
        raise TypeError(f'{name} is a list of paths, such as ["src"], not {preview(given, 80)}.')
    patterns = []
    for one in several:
        path = os.fspath(one) if isinstance(one, os.PathLike) else one
        if not isinstance(path, str) or not path:
            raise TypeError(f"Each of {name} must be a path, not {preview(one, 80)}.")
        pattern = posixpath.normpath(path)
        if pattern.partition("/")[0] in ("", ".."):
            raise ValueError(
                f"{name} must be relative paths within the work directory, and {preview(path, 80)} is not. "
                "Copy other files with t.sandbox.read_bytes and the verifier's write."
            )
        patterns.append(os.fsencode(pattern).decode("utf-8", "backslashreplace"))
    return patterns
