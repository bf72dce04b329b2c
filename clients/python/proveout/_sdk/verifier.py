"""`t.verifier`: a fresh sandbox in which to test what the agent made."""

import asyncio
import os
import posixpath
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from proveout._sdk.sandbox import Sandbox, SandboxPath
from proveout._sdk.sandbox_caller import Caller
from proveout_protos.guest_pb2 import Done
from proveout_protos.model_pb2 import SourceLine
from proveout_protos.worker_pb2 import FillVerifier, WorkerMessage

if TYPE_CHECKING:
    from proveout._worker.attempt import LiveAttempt

Paths = SandboxPath | Iterable[SandboxPath]


class Verifier:
    """Enter it with `async with` or, in a plain `def`, with `with`."""

    def __init__(self, attempt: "LiveAttempt", paths: Paths, exclude: Paths, setup: bool) -> None:
        self._attempt = attempt
        self._wanted = FillVerifier(paths=_patterns(paths, "paths"), exclude=_patterns(exclude, "exclude"))
        self._setup = setup
        self._number = 0

    async def __aenter__(self) -> Sandbox:
        return await self._attempt.operation("t.verifier", self._enter)

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def __enter__(self) -> Sandbox:
        if asyncio._get_running_loop() is not None:
            raise TypeError("In an async function, write `async with t.verifier(...) as box:`.")
        return cast(Sandbox, self._attempt.operation("t.verifier", self._enter))

    def __exit__(self, *_: object) -> None:
        self._close()

    async def _enter(self, source: SourceLine) -> Sandbox:
        if self._number:
            raise RuntimeError("This verifier has been entered before. Call t.verifier(...) for each block.")
        attempt = self._attempt
        number = self._number = attempt.verifiers = attempt.verifiers + 1
        box = Sandbox(attempt, verifier=number)
        caller = Caller(attempt, source, verifier=number)
        try:
            await caller.request(WorkerMessage(open_verifier=Done()))
            await attempt.set_up.repeat(attempt, number, with_evals=self._setup)
            if self._wanted.paths:
                await caller.request(WorkerMessage(fill_verifier=self._wanted))
        except BaseException:
            self._close()
            raise
        return box

    def _close(self) -> None:
        self._attempt.notify(WorkerMessage(verifier=self._number, close_verifier=Done()))


def _patterns(given: Paths, name: str) -> list[str]:
    several = [given] if isinstance(given, str | os.PathLike) else given
    if not isinstance(several, Iterable) or isinstance(several, bytes):
        raise TypeError(f'{name} is a list of paths, such as ["src"], not {given!r:.80}.')
    patterns = []
    for one in several:
        path = os.fspath(one) if isinstance(one, os.PathLike) else one
        if not isinstance(path, str) or not path:
            raise TypeError(f"Each of {name} must be a path, not {one!r:.80}.")
        pattern = posixpath.normpath(path)
        if pattern.partition("/")[0] in ("", ".."):
            raise ValueError(
                f"{name} must be relative paths within the work directory, and {path!r:.80} is not. "
                "Copy other files with t.sandbox.read_bytes and the verifier's write."
            )
        patterns.append(os.fsencode(pattern).decode("utf-8", "backslashreplace"))
    return patterns
