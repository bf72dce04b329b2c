"""A time limit that does not count the time for which others held the work up."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable


class Deadline:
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
        """Counts time that did not pass."""
        self._began -= seconds
        if not self._timer.cancelled():
            self._timer.cancel()
            self._check()

    def stop(self) -> None:
        """No more time counts."""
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
    """Like asyncio.timeout, by that clock."""
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(None) as limit:
        deadline = Deadline(seconds, clock, lambda: limit.reschedule(loop.time()))
        try:
            yield limit
        finally:
            deadline.stop()
