"""A vendor's rate limits and a local server's queue, as the scripted model enforces them."""

import heapq
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

Unit = Literal["requests", "tokens"]


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How many `requests` and `tokens` the server takes every `per` seconds, and how many at once.

    Each is a token bucket that starts full. With `burst`, it holds only that many seconds' worth. With
    `window`, it is instead filled at the start of each period. With `headers=False`, nothing tells the
    client of the limits or of how long to wait. Requests beyond `slots` are queued, not refused.
    """

    requests: int | None = None
    tokens: int | None = None
    per: float = 60.0
    burst: float | None = None
    window: bool = False
    headers: bool = True
    slots: int | None = None

    def __post_init__(self) -> None:
        for name in ("requests", "tokens", "slots"):
            count = getattr(self, name)
            if count is not None and (type(count) is not int or count < 1):
                raise ValueError(f"The {name} of Limits is a whole number from 1, or None, not {count!r}.")
        if not (isinstance(self.per, int | float) and 0 < self.per < math.inf):
            raise ValueError(f"The per of Limits is a number of seconds above 0, not {self.per!r}.")
        if self.burst is None:
            return
        if not (isinstance(self.burst, int | float) and 0 < self.burst <= self.per):
            raise ValueError(f"The burst of Limits is in seconds, above 0 and up to per, not {self.burst!r}.")
        if self.window:
            raise ValueError("A window has no burst. Give Limits one of them.")


class Level(NamedTuple):
    """How one limit stands for a request."""

    unit: Unit
    limit: int
    per: float
    used: int
    requested: int
    # Seconds until all of the limit is back.
    reset: float
    # Seconds until the request would fit: 0 if it does, and infinite if it never will.
    wait: float

    @property
    def remaining(self) -> int:
        return 0 if 0 < self.wait < math.inf else max(0, self.limit - self.used)


class Limiter:
    """Holds requests to the limits, which may be replaced at any time."""

    def __init__(self, limits: Limits, clock: Callable[[], float] = time.monotonic) -> None:
        self.limits = limits
        self._clock = clock
        self._lock = threading.Lock()
        self._used: dict[Unit, float] = {"requests": 0.0, "tokens": 0.0}
        # When `_used` was last brought up to date, or its window began. None before the first request.
        self._since: float | None = None
        # When each slot in use comes free, as a heap.
        self._slots: list[float] = []

    def change(self, limits: Limits) -> None:
        """Replaces the limits. What was used stays used, up to what the new ones hold."""
        with self._lock:
            if self._since is not None:
                self._refill()
            self.limits = limits
            sizes = self._sizes()
            for unit, used in self._used.items():
                self._used[unit] = min(used, self._capacity(sizes[unit])) if unit in sizes else 0.0

    def admit(self, tokens: int) -> list[Level]:
        """Takes a request of about that many tokens, unless one of the levels returned has a wait."""
        with self._lock:
            age = self._refill()
            wanted: dict[Unit, int] = {"requests": 1, "tokens": tokens}
            waits = {unit: self._wait(unit, size, wanted[unit], age) for unit, size in self._sizes().items()}
            if not any(waits.values()):
                for unit in waits:
                    self._used[unit] += wanted[unit]
            return [self._level(unit, wanted[unit], wait, age) for unit, wait in waits.items()]

    def settle(self, more_tokens: int) -> list[Level]:
        """Corrects the tokens that a request was taken for. The limit may be overdrawn."""
        with self._lock:
            age = self._refill()
            if self.limits.tokens:
                self._used["tokens"] = max(0.0, self._used["tokens"] + more_tokens)
            return [self._level(unit, 0, 0.0, age) for unit in self._sizes()]

    def queue(self, work: float) -> float:
        """The seconds until a request is answered that takes `work` seconds once it has a slot."""
        with self._lock:
            if self.limits.slots is None:
                return work
            start = now = self._clock()
            while len(self._slots) >= self.limits.slots:
                start = max(start, heapq.heappop(self._slots))
            heapq.heappush(self._slots, start + work)
            return start + work - now

    def _sizes(self) -> dict[Unit, int]:
        sizes: dict[Unit, int | None] = {"requests": self.limits.requests, "tokens": self.limits.tokens}
        return {unit: size for unit, size in sizes.items() if size}

    def _capacity(self, size: int) -> float:
        return max(1.0, size * (self.limits.burst or self.limits.per) / self.limits.per)

    def _refill(self) -> float:
        """Gives back what time has freed, and returns the age of the window."""
        now, per = self._clock(), self.limits.per
        passed = 0.0 if self._since is None else now - self._since
        for unit, size in self._sizes().items():
            if not self.limits.window:
                self._used[unit] = max(0.0, self._used[unit] - passed * size / per)
            elif passed >= per:
                self._used[unit] = 0.0
        age = passed % per if self.limits.window else 0.0
        self._since = now - age
        return age

    def _wait(self, unit: Unit, size: int, wanted: int, age: float) -> float:
        if wanted > size:
            return math.inf
        capacity = self._capacity(size)
        lacking = self._used[unit] + min(wanted, capacity) - capacity
        # Rounding must not refuse a client that waited exactly as long as it was told to.
        return self._time_to_free(lacking, size, age) if lacking > 1e-9 else 0.0

    def _time_to_free(self, amount: float, size: int, age: float) -> float:
        return self.limits.per - age if self.limits.window else amount * self.limits.per / size

    def _level(self, unit: Unit, requested: int, wait: float, age: float) -> Level:
        size, used = self._sizes()[unit], self._used[unit]
        reset = self._time_to_free(used, size, age)
        return Level(unit, size, self.limits.per, math.ceil(used - 1e-9), requested, reset, wait)
