"""How an attempt gets its sandbox: asked for when it starts, or a spare that was created for it before."""

import asyncio
import time
from collections.abc import Callable

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Diagnostic, Error
from proveout_protos.runner_pb2 import KEEP_SANDBOX_ALL, KEEP_SANDBOX_FAILED
from proveout_protos.sandbox_pb2 import OpenRequest
from proveout_runner.attempt.context import RunContext
from proveout_runner.attempt.deadline import tear_down
from proveout_runner.broker.sandbox import Sandbox
from proveout_runner.model.scheduling import Ticket
from proveout_runner.model.target import Conditions
from proveout_runner.store.attempts import new_locator

# A spare that its attempt has not taken by then is destroyed, since a cloud bills for it.
LONGEST_WAIT = 60.0

_DEFAULT_KEEP_SECONDS = 24 * 3600.0


def open_request(ticket: Ticket, locator: str, conditions: Conditions, context: RunContext) -> OpenRequest:
    """What to ask the broker for. Raises a Fault if the image could not be had."""
    image = context.images[ticket.experiment, conditions.function.id]
    if isinstance(image, Error):
        raise Fault.of(image)
    assert conditions.sandbox
    labels = {
        "run": context.run,
        "experiment": ticket.experiment,
        "eval": ticket.eval,
        "locator": locator,
    }
    request = OpenRequest(
        settings=conditions.sandbox.settings,
        image_id=image,
        labels=labels,
        lifetime=conditions.time_allowed,
    )
    if context.keep_sandbox in (KEEP_SANDBOX_ALL, KEEP_SANDBOX_FAILED):
        request.may_keep_for = keep_seconds(context)
    return request


def keep_seconds(context: RunContext) -> float:
    """How long a sandbox that is kept stays."""
    return context.settings.keep_sandbox_for or _DEFAULT_KEEP_SECONDS


class Spare:
    """A sandbox that is created ahead of its attempt. Nothing runs in it until that attempt takes it."""

    def __init__(self, ticket: Ticket, conditions: Conditions, context: RunContext) -> None:
        self.locator = new_locator()
        self.sandbox = Sandbox(context.broker, self._spoil)
        # It could not be created, or was lost, before it was taken.
        self.failed = False
        self._waiting = True
        self._taken = False
        self._expires_at = time.monotonic() + LONGEST_WAIT
        self._creating_since: float | None = None
        self._ready_at: float | None = None
        self._retries: list[Error] = []
        self._on_creating: Callable[[float], None] = lambda _: None
        self._on_retry: Callable[[Error], None] = self._retries.append
        request = open_request(ticket, self.locator, conditions, context)
        request.lifetime += LONGEST_WAIT
        self._opening = asyncio.create_task(self._open(request))

    @property
    def is_usable(self) -> bool:
        return self._waiting and not self.failed and time.monotonic() < self._expires_at

    async def take(
        self,
        on_lost: Callable[[Error], None],
        on_creating: Callable[[float], None],
        on_retry: Callable[[Error], None],
    ) -> None:
        """Does as Sandbox.open does, and makes the sandbox the caller's to destroy. `on_creating` gets the
        seconds that creating it has taken so far, without those that it stood ready."""
        self._waiting, self._taken = False, True
        self.sandbox.on_lost, self._on_creating, self._on_retry = on_lost, on_creating, on_retry
        if self._creating_since is not None:
            on_creating((self._ready_at or time.monotonic()) - self._creating_since)
        for error in self._retries:
            on_retry(error)
        if fault := await self._opening:
            raise fault

    async def discard(self) -> Diagnostic | None:
        """Destroys it, unless it was taken. Returns a warning if that failed."""
        if self._taken:
            return None
        self._waiting = False
        self._opening.cancel()
        try:
            return None if self.failed else await tear_down(N_("Removing a sandbox"), self.sandbox.destroy)
        finally:
            self.sandbox.hang_up()

    async def _open(self, request: OpenRequest) -> Fault | None:
        try:
            await self.sandbox.open(request, self._note_creating, lambda error: self._on_retry(error))
        except Fault as fault:
            self._spoil(fault.error)
            return fault
        self._ready_at = time.monotonic()
        return None

    def _note_creating(self) -> None:
        self._creating_since = time.monotonic()
        self._on_creating(0.0)

    def _spoil(self, _: Error) -> None:
        self.failed = self.failed or self._waiting
