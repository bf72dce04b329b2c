"""What a cloud's SDK is asked to do. Each call raises whatever that SDK raises, and `explain` reads it."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox.providers.cloud.record import Record


@dataclass(frozen=True)
class Trouble:
    """A failed call. The status is HTTP's, or 0 where there is none."""

    status: int
    said: str
    retry_after: float = 0

    @property
    def may_pass(self) -> bool:
        return not 400 <= self.status < 500 or self.status in (408, 409, 429)

    @property
    def is_gone(self) -> bool:
        return self.status in (404, 410)


@dataclass(frozen=True)
class Found:
    """One of proveout's machines. Only a kept one has an expiry."""

    record: Record
    expires_at: float | None
    has_stopped: bool


class Process(Protocol):
    """A shell script that runs in a machine. What it prints arrives as text."""

    async def read(self) -> str:
        """The next piece of its stdout. Empty at the end."""

    async def send(self, data: bytes) -> None:
        """Writes to its stdin. If this fails, the data may have arrived all the same."""

    async def close_stdin(self) -> None: ...

    async def result(self) -> tuple[int, str]:
        """After the end of its stdout: its exit code as a shell would give it, and its stderr."""

    async def detach(self) -> None:
        """Stops listening, and leaves it running."""


class Terminal(Protocol):
    """An interactive shell."""

    async def send(self, data: bytes) -> None: ...

    async def resize(self, size: os.terminal_size) -> None: ...

    async def show(self, write: Callable[[bytes], None]) -> int:
        """Hands over its output until it exits. Returns its exit code."""


class Machine(Protocol):
    async def upload(self, path: str, data: bytes) -> None: ...

    async def start(self, script: str, *, root: bool) -> Process:
        """Runs it as root, or else as the image's user."""

    def terminal(
        self, workdir: str, size: os.terminal_size, *, root: bool
    ) -> AbstractAsyncContextManager[Terminal]: ...

    async def live_for(self, seconds: float) -> None:
        """Makes the cloud end it no sooner than this long from now, where its plan allows."""

    async def keep_until(self, expires_at: float) -> float:
        """Makes the cloud hold it, and list it as kept. Returns the expiry that it got."""

    async def destroy(self) -> None:
        """It is no error if it is gone."""


class Service(Protocol):
    async def greet(self) -> None:
        """A cheap call that needs the key."""

    async def image_id(self, image: str) -> str:
        """As exact a name for an image as the cloud gives. An empty one is the default."""

    async def create(self, record: Record, settings: SandboxSettings) -> Machine:
        """Makes a machine that the cloud ends after the record's term."""

    async def attach(self, sandbox_id: str) -> Machine | None:
        """The running machine of a sandbox, with its lifetime as it was."""

    async def destroy(self, sandbox_id: str) -> None:
        """Finds and destroys whatever was made for a sandbox."""

    async def list(self) -> Sequence[Found]: ...

    def explain(self, error: Exception) -> Trouble: ...

    async def close(self) -> None: ...
