"""What a sandbox provider does. Everything else is the work of the guest and the broker.

A provider is made by calling it with the broker's environment. Its methods run on the broker's event
loop and must not block it. The broker never cancels create, connect, keep or destroy.

An expected failure is a Fault. One from create or connect is tried again if it is retryable.

One that can show the host's files in a sandbox also has the methods of Mounting, one whose
sandboxes may take minutes to start has that of SlowToStart, and one that opens named addresses
that of Routing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from proveout_common.rpc.faults import Fault
from proveout_protos.guest_pb2 import Start
from proveout_protos.model_pb2 import SandboxSettings
from proveout_protos.sandbox_pb2 import PrepareResponse, ProviderStatus, SandboxInfo
from proveout_sandbox.mounts import Mounting
from proveout_sandbox.network_policy import Route, Routing

__all__ = [
    "Fault",
    "GuestStream",
    "Listed",
    "Mounting",
    "Nearby",
    "NewSandbox",
    "Provider",
    "Route",
    "Routing",
    "SlowToStart",
]


@dataclass(frozen=True)
class NewSandbox:
    """A sandbox to create. Its id, owner and labels must be stored with it, for `list` to find."""

    id: str
    owner: str
    labels: Mapping[str, str]
    settings: SandboxSettings
    image_id: str
    # In seconds, as OpenRequest describes them. Each is finite and not negative.
    lifetime: float = 0
    may_keep_for: float = 0


@dataclass(frozen=True)
class Listed:
    """A sandbox that exists. The broker fills in the info's provider and orphaned."""

    info: SandboxInfo
    owner: str
    # Its guest has long not been running, so it is an orphan on whatever host its owner is.
    abandoned: bool = False


class GuestStream(Protocol):
    """The stdin and stdout of `proveout-guest serve` in one sandbox."""

    async def read(self) -> bytes:
        """The next bytes, a bounded amount. Empty at the end."""

    def write(self, data: bytes) -> None:
        """Queues all of the bytes, in order. Does nothing once the stream has ended."""

    async def drain(self) -> None:
        """Waits until little is queued, or the stream has ended."""

    def close(self) -> None:
        """Ends the guest's stdin. May be called again."""

    async def cause_of_end(self) -> Fault:
        """Why the stream ended unasked: "sandbox-lost" or "sandbox-out-of-memory"."""


class Provider(Protocol):
    """Creates, connects, destroys and lists the sandboxes of one back end."""

    # How many sandboxes the broker creates at once.
    max_creating: int

    async def prepare(self, settings: SandboxSettings, *, dry_run: bool) -> PrepareResponse:
        """Refuses settings that it cannot honour, and makes ready what they need."""

    async def create(self, sandbox: NewSandbox) -> Start:
        """Creates a sandbox that holds the guest. Returns the guest's work directory and user."""

    async def connect(self, sandbox_id: str) -> GuestStream:
        """Starts the guest in a sandbox just created. The sandbox must end when the guest does."""

    async def keep(self, sandbox_id: str, expires_at: float) -> SandboxInfo:
        """Stores an expiry with the sandbox, so that no broker takes it for an orphan."""

    async def destroy(self, sandbox_id: str) -> None:
        """Returns when nothing of the sandbox is left, be it half made, another broker's or gone already."""

    async def list(self) -> Sequence[Listed]:
        """The sandboxes of every broker, and nothing else."""

    async def check(self) -> ProviderStatus:
        """Says whether it works here and, if not, how to mend that."""

    async def close(self) -> None:
        """Frees what it holds. By now each of this broker's sandboxes is destroyed or kept."""


@runtime_checkable
class SlowToStart(Protocol):
    """A provider whose sandboxes may take minutes to start."""

    async def wait_until_started(self, sandbox_id: str) -> None:
        """Comes between create and connect, and fails as they do. Unlike them, it may be cancelled."""


@runtime_checkable
class Nearby(Protocol):
    """A provider whose guests may run on the broker's own host."""

    def is_nearby(self) -> bool:
        """Whether a guest's stream stays on the broker's host. Its sandboxes then sit out a suspended run."""
