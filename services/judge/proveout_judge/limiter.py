"""The limits that all calls to one endpoint share."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Limiter:
    """Admits requests in the order in which they came."""

    def __init__(self) -> None:
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()
        self._in_flight = 0
        self._last_start = -math.inf
        self._paused_until = -math.inf

    @asynccontextmanager
    async def slot(self, max_concurrency: int, requests_per_minute: float) -> AsyncIterator[None]:
        """The limits are the caller's, and count everybody's requests."""
        async with self._queue:
            while self._in_flight >= max_concurrency:
                self._freed.clear()
                await self._freed.wait()
            spaced = self._last_start + 60 / requests_per_minute
            while (wait := max(spaced, self._paused_until) - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            self._last_start = time.monotonic()
            self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1
            self._freed.set()

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)
