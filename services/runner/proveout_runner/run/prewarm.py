"""Creates the next attempts' sandboxes while slow agents take their turns.

There is at most one spare for each attempt whose agent is slow and, going by the attempts that have ended,
near its end. The scheduler's `upcoming` says which attempts are sure enough to come next.
"""

import asyncio
import statistics
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from proveout_protos.model_pb2 import Diagnostic
from proveout_runner.attempt.context import RunContext
from proveout_runner.attempt.opening import LONGEST_WAIT, Spare
from proveout_runner.model.scheduling import Ticket
from proveout_runner.plan.planner import Planned
from proveout_runner.schedule.scheduler import Scheduler

_INTERVAL = 0.1
# A turn that has lasted this long leaves time to hide work behind.
_SLOW_TURN = 0.2
# How long before an attempt is expected to end the spare that follows it is begun.
_LEAD = LONGEST_WAIT / 2
_MOST_SPARES = 32
_DURATIONS_KEPT = 32


@dataclass
class Prewarmer:
    plans: Mapping[str, Planned]
    scheduler: Scheduler
    limit: int
    run_context: RunContext
    # Says which attempts another run has stored, or may yet.
    ruled_out: Callable[[Sequence[Ticket]], Awaitable[Collection[Ticket]]]
    warn: Callable[[Diagnostic], None]

    def __post_init__(self) -> None:
        self._spares: dict[Ticket, Spare] = {}
        # Queued attempts that have had their one spare, or were found to need none.
        self._served: set[Ticket] = set()
        # A spare has failed. The provider may be full, so it is asked for no more than the attempts need.
        self._has_failed = False
        self._started: dict[Ticket, float] = {}
        self._turn_began: dict[Ticket, float] = {}
        self._durations: deque[float] = deque(maxlen=_DURATIONS_KEPT)

    def start(self, ticket: Ticket) -> Spare | None:
        """Notes that an attempt starts. Returns its spare, which is now the caller's to discard."""
        self._started[ticket] = time.monotonic()
        self._served.discard(ticket)
        spare = self._spares.pop(ticket, None)
        self._has_failed |= bool(spare and spare.failed)
        return spare

    def note_phase(self, ticket: Ticket, phase: str) -> None:
        if phase == "agent.run":
            self._turn_began.setdefault(ticket, time.monotonic())
        else:
            self._turn_began.pop(ticket, None)

    def end(self, ticket: Ticket) -> None:
        self._turn_began.pop(ticket, None)
        self._durations.append(time.monotonic() - self._started.pop(ticket))

    async def run(self) -> None:
        """Creates and discards spares until it is cancelled. `aclose` must follow."""
        while True:
            await asyncio.sleep(_INTERVAL)
            self._has_failed |= any(spare.failed for spare in self._spares.values())
            await self._discard([ticket for ticket in self._spares if not self._is_needed(ticket)])
            if wanted := self._wanted():
                ruled_out = await self.ruled_out(wanted)
                # Asking reads every other run's leases, which many runs cannot all do at each interval.
                self._served.update(ruled_out)
                # Attempts have started and ended meanwhile.
                for ticket in filter(wanted.__contains__, self._wanted()):
                    conditions = self.plans[ticket.experiment].targets[ticket.eval].conditions
                    self._spares[ticket] = Spare(ticket, conditions, self.run_context)
                    self._served.add(ticket)

    async def aclose(self) -> None:
        await self._discard(list(self._spares))

    async def discard(self, spare: Spare) -> None:
        if warning := await spare.discard():
            self.warn(warning)

    def _is_needed(self, ticket: Ticket) -> bool:
        return self._spares[ticket].is_usable and self.scheduler.may_yet_start(ticket)

    def _wanted(self) -> list[Ticket]:
        # Each attempt is left room for a verifier as well.
        room = self.run_context.sandbox_capacity - 2 * max(self.limit, len(self._started))
        count = min(self._soon_to_end(), room, self.limit, _MOST_SPARES)
        if self._has_failed or count <= len(self._spares):
            return []
        upcoming = self.scheduler.upcoming(count)
        wanted = [ticket for ticket in upcoming if ticket not in self._served and self._opens_one(ticket)]
        return wanted[: count - len(self._spares)]

    def _soon_to_end(self) -> int:
        now = time.monotonic()
        least_age = statistics.median(self._durations or [0.0]) - _LEAD
        return sum(
            now - began >= _SLOW_TURN and now - self._started[ticket] >= least_age
            for ticket, began in self._turn_began.items()
        )

    def _opens_one(self, ticket: Ticket) -> bool:
        planned = self.plans[ticket.experiment]
        function = planned.targets[ticket.eval].conditions.function.id
        has_image = isinstance(self.run_context.images.get((ticket.experiment, function)), str)
        # A regrade may be refused before it needs a sandbox.
        return has_image and (ticket.eval, ticket.number) not in planned.originals

    async def _discard(self, tickets: Sequence[Ticket]) -> None:
        """Discards these spares. Each is forgotten only once it is gone, so `aclose` can finish the work."""
        await asyncio.gather(*(self.discard(self._spares[ticket]) for ticket in tickets))
        for ticket in tickets:
            self._spares.pop(ticket, None)
