"""The interface between CloudProvider and one cloud's SDK, and the record that is stored with a machine.

Each call raises whatever that SDK raises, and `Service.explain` reads it.
"""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass, replace
from typing import Protocol

from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox import faults

MIB = 1024 * 1024


@dataclass(frozen=True)
class Record:
    """What is stored with a machine, so that any broker can tell whose sandbox it is."""

    id: str
    owner: str
    workdir: str
    user: str
    labels: dict[str, str]
    created_at: float
    # How many seconds ahead its broker sets its end.
    term: float

    def text(self, room: int) -> str:
        """As JSON, with the labels cut as far as it takes to fit in so many bytes."""
        for longest in (200, 100, 50, 25):
            labels = {name: value[:longest] for name, value in self.labels.items()}
            if len((text := _json(replace(self, labels=labels))).encode()) <= room:
                return text
        # A shell then opens in "/".
        return _json(replace(self, labels={}, workdir="", user=self.user[:32]))


def read_record(text: str | bytes) -> Record | None:
    """Parses a stored Record. None for what somebody else stored."""
    try:
        fields = json.loads(text)
        return Record(
            id=str(fields["id"]),
            owner=str(fields["owner"]),
            workdir=str(fields["workdir"]),
            user=str(fields["user"]),
            labels={name: str(value) for name, value in fields["labels"].items()},
            created_at=float(fields["created_at"]),
            term=float(fields["term"]),
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def _json(record: Record) -> str:
    return json.dumps(asdict(record), ensure_ascii=False, separators=(",", ":"))


@dataclass(frozen=True)
class Offer:
    """What is known of a cloud without its SDK: its keys, its limits and its Service."""

    # Of the provider, and of its extra.
    name: str
    title: str
    # The module of its SDK, and the class of the Service that uses that.
    package: str
    service: str
    # Any one group of variables is enough. The first of each holds the secret.
    keys: tuple[tuple[str, ...], ...]
    key_remedy: str
    concurrency: int
    memory_step_mib: int

    def has_key(self, environ: Mapping[str, str]) -> bool:
        return any(all(environ.get(name, "").strip() for name in group) for group in self.keys)

    def secrets(self, environ: Mapping[str, str]) -> list[str]:
        return [secret for group in self.keys if (secret := environ.get(group[0], "").strip())]

    def check(self, settings: SandboxSettings) -> None:
        """Refuses what the cloud cannot honour on any plan."""
        name = "dockerfile" if settings.dockerfile else min(settings.options, default="")[:100]
        if name or settings.options:
            message = N_("A sandbox on {cloud} has no setting `{name}`. Leave it out.")
        elif not settings.cpus.is_integer():
            message = N_("On {cloud}, `cpus` must be a whole number.")
        elif settings.memory_bytes % (self.memory_step_mib * MIB):
            message = N_("On {cloud}, `memory` must be a multiple of {step} MiB.")
        else:
            return
        raise faults.bad_setting(message.format(cloud=self.title, name=name, step=self.memory_step_mib))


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
    """One running virtual machine."""

    async def upload(self, path: str, data: bytes) -> None: ...

    async def start(self, script: str, *, root: bool) -> Process:
        """Starts a shell script, as root or else as the image's user."""

    def terminal(
        self, workdir: str, size: os.terminal_size, *, root: bool
    ) -> AbstractAsyncContextManager[Terminal]: ...

    async def live_for(self, seconds: float) -> None:
        """Makes the cloud end it no sooner than this long from now, where its plan allows."""

    async def keep_until(self, expires_at: float) -> float:
        """Makes the cloud hold it, and list it as kept. Returns the expiry that it got."""

    async def destroy(self) -> None:
        """Destroys it. It is no error if it is gone."""


class Service(Protocol):
    """Creates, finds and destroys one cloud's machines."""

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
