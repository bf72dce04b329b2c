"""What a run gives each of its attempts: its settings and services, and a watch on the host."""

import asyncio
import errno
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from proveout_common.host.processes import allow_open_files
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_error
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, OWNER_INFRASTRUCTURE, Diagnostic, Error
from proveout_protos.runner_pb2 import KeepSandbox, ProjectSettings
from proveout_runner.broker.services import Broker
from proveout_runner.evidence.cost import PriceTable
from proveout_runner.evidence.masking import Masker, Sources
from proveout_runner.evidence.traces.router import TraceRouter
from proveout_runner.model_requests.pacing import AttemptPacing
from proveout_runner.workers.pool import Workers

if TYPE_CHECKING:
    from proveout_protos.judge_pb2_grpc import JudgeAsyncStub

_TICK = 0.1
# A tick that is later than this shows that the process was stopped, or the machine asleep.
_LATEST_TICK = 1.0
_LEAST_FREE_BYTES = 256 * 1024
_LEAST_FREE_FILES = 8
_OWN_DESCRIPTORS = 32
# For a sandbox, one made ahead, and a connection to a model.
_DESCRIPTORS_OF_AN_ATTEMPT = 4

# An image's id, or why it cannot be had.
Image = str | Error


class RunCallbacks(NamedTuple):
    """What one attempt may tell the run that it belongs to."""

    # Reports its phase and last progress line.
    show: Callable[[str, str], None]
    warn: Callable[[Diagnostic], None]
    # Gives its slot up while it backs off. `resume` returns when it has one again.
    pause: Callable[[], None]
    resume: Callable[[], Awaitable[None]]
    # Reports the tokens of a model request that has just been answered.
    count_tokens: Callable[[int], None]
    # Its model requests' way to the pace of their endpoints.
    pacing: AttemptPacing


class Host:
    """Watches the runner's machine for sleep, a full disk and a lack of open files, so that none of them
    becomes a verdict."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._temporary = environ.get("TMPDIR") or "/tmp"
        self._ticked_at = time.monotonic()
        self._suspended = 0.0
        self._trouble: Error | None = None
        self._troubled_at = 0.0
        self._timer = asyncio.get_running_loop().call_later(_TICK, self._tick)

    def close(self) -> None:
        self._timer.cancel()

    def now(self) -> float:
        """A clock that stands still while the run is suspended."""
        now = time.monotonic()
        if (gap := now - self._ticked_at) > _LATEST_TICK:
            self._suspended += gap - _TICK
            self._ticked_at = now
        return now - self._suspended

    def trouble_since(self, time: float, *, look: bool) -> Error | None:
        """The error for what the host has lacked since that time, if anything. `look` checks afresh first."""
        if look:
            self._look()
        return self._trouble if self._troubled_at >= time else None

    def _tick(self) -> None:
        self.now()
        self._ticked_at = time.monotonic()
        self._look()
        self._timer = asyncio.get_running_loop().call_later(_TICK, self._tick)

    def _look(self) -> None:
        try:
            os.close(os.open(os.devnull, os.O_RDONLY))
            disk = os.statvfs(self._temporary)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                message = N_(
                    "proveout ran out of open files during this attempt, so it has no verdict. "
                    "Raise `ulimit -n`, or lower --max-concurrency, and run again."
                )
                self._note(new_error("out-of-descriptors", message))
            return
        # A file system with no limit gives 0 for both its size and what is free.
        if (disk.f_blocks and disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES) or (
            disk.f_files and disk.f_favail < _LEAST_FREE_FILES
        ):
            message = N_(
                "The disk of {folder} was full during this attempt, so it has no verdict. "
                "Free some space, or set TMPDIR, and run again."
            ).format(folder=self._temporary)
            self._note(new_error("disk-full", message, failure_class={"scope": FAILURE_SCOPE_EXPERIMENT}))

    def _note(self, trouble: Error) -> None:
        trouble.owner = OWNER_INFRASTRUCTURE
        self._trouble, self._troubled_at = trouble, self.now()


@dataclass(frozen=True, slots=True)
class RunContext:
    """The settings and services that all of a run's attempts share."""

    run: str
    settings: ProjectSettings
    keep_sandbox: KeepSandbox.ValueType
    workers: Workers
    broker: Broker
    judge: "JudgeAsyncStub"
    traces: TraceRouter
    masker: Masker
    prices: PriceTable
    # By experiment id, and function id or the name of a verifier's environment.
    images: Mapping[tuple[str, str], Image]
    sources: Sources
    host: Host
    environ: Mapping[str, str] = field(default_factory=dict)
    # How many sandboxes the run's providers are sure to have room for. 0 if one of them does not say.
    sandbox_capacity: int = 0


def make_room(attempts: int) -> int:
    """Asks for enough open files to run that many attempts at once. Returns how many it has room for."""
    allowed = allow_open_files(_OWN_DESCRIPTORS + _DESCRIPTORS_OF_AN_ATTEMPT * attempts)
    return max(1, (allowed - _OWN_DESCRIPTORS) // _DESCRIPTORS_OF_AN_ATTEMPT)
