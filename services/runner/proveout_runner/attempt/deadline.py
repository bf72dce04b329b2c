"""A time limit that does not count the time for which others held the work up."""

import asyncio
import time
from collections.abc import Callable


class Deadline:
    def __init__(self, seconds: float, credit: Callable[[], float], on_expiry: Callable[[], None]) -> None:
        """`credit` gives the total time so far that is not to count."""
        self.seconds = seconds
        self._credit = credit
        self._on_expiry = on_expiry
        self._loop = asyncio.get_running_loop()
        # The loop's own clock counts whole milliseconds.
        self._began = time.monotonic() - credit()
        self._timer = self._loop.call_later(seconds, self._check)

    @property
    def used(self) -> float:
        return max(0.0, time.monotonic() - self._began - self._credit())

    def charge(self, seconds: float) -> None:
        """Counts time that did not pass."""
        self._began -= seconds
        if not self._timer.cancelled():
            self._timer.cancel()
            self._check()

    def cancel(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        if (left := self.seconds - self.used) > 0:
            self._timer = self._loop.call_later(max(left, 0.01), self._check)
        else:
            self._on_expiry()
