"""Time limits that do not count the time for which others held the work up."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import message_of, new_warning
from proveout_protos.model_pb2 import Diagnostic
from proveout_runner.workers.link import WorkerLost

TEARDOWN_SECONDS = 30.0

Step = Callable[[], Awaitable[object]]


class Deadline:
    """Calls `on_expiry` once a clock has moved on by `seconds`, unless it is stopped before."""

    def __init__(self, seconds: float, clock: Callable[[], float], on_expiry: Callable[[], None]) -> None:
        """`clock` stands still for the time that is not to count."""
        self.seconds = seconds
        self._clock = clock
        self._on_expiry = on_expiry
        self._loop = asyncio.get_running_loop()
        self._began = clock()
        self._timer = self._loop.call_later(seconds, self._check)
        self._used: float | None = None

    @property
    def used(self) -> float:
        if self._used is not None:
            return self._used
        return max(0.0, self._clock() - self._began)

    def charge(self, seconds: float) -> None:
        """Counts time that did not pass here, such as that of a replayed turn."""
        self._began -= seconds
        if not self._timer.cancelled():
            self._timer.cancel()
            self._check()

    def stop(self) -> None:
        """Cancels it, and freezes `used`."""
        if self._used is None:
            self._used = max(0.0, self._clock() - self._began)
            self._timer.cancel()

    def _check(self) -> None:
        if (left := self.seconds - self.used) > 0:
            self._timer = self._loop.call_later(max(left, 0.01), self._check)
        else:
            self._on_expiry()


@contextlib.asynccontextmanager
async def time_limit(seconds: float, clock: Callable[[], float]) -> AsyncIterator[asyncio.Timeout]:
    """Like `asyncio.timeout`, but by the given clock."""
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(None) as limit:
        deadline = Deadline(seconds, clock, lambda: limit.reschedule(loop.time()))
        try:
            yield limit
        finally:
            deadline.stop()


async def tear_down(what: str, step: Step, clock: Callable[[], float] = time.monotonic) -> Diagnostic | None:
    """Runs one step of a teardown within a time limit. A failure is only a warning, which it returns."""
    try:
        async with time_limit(TEARDOWN_SECONDS, clock):
            await step()
    except TimeoutError:
        message = N_("it did not end within {seconds} s.")
        return _failed(what, message.format(seconds=f"{TEARDOWN_SECONDS:.0f}"))
    except WorkerLost:
        return _failed(what, N_("the worker was lost."))
    except Fault as fault:
        warning = _failed(what, message_of(fault.error))
        if fault.error.HasField("source"):
            warning.source.CopyFrom(fault.error.source)
        return warning
    return None


def _failed(what: str, why: str) -> Diagnostic:
    return new_warning(
        "teardown-failed",
        key=f"teardown-failed {what}",
        message=N_("{what_words} failed: {why_words}").format(what_words=what, why_words=why),
    )
