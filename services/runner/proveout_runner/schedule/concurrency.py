"""How many attempts of one experiment should run at once, going by what its requests have met.

It has no clock and no I/O. A request's level is how many attempts were using the model when it was sent.

1. Evidence. A request that is answered about as quickly as the quickest of its size proves its level. The
   ceiling is a multiple of the highest proven level: a large one, unless a server that turned out to queue
   would then keep requests waiting for long. Each attempt that ends allows only so many more, since only a
   whole attempt shows what else it calls.
2. Demand. Under the ceiling, it widens only until a few attempts wait: for the rate limit, or in the
   agent's own code, as at a semaphore or a busy worker. More would only wait too.
3. Queues. If nearly all recent answers took twice as long as they should, the server queues, and the ceiling
   falls to what it can serve. If that makes them no quicker, they were slow for another reason: that
   slowness is allowed for from then on, and the ceiling rises again.
4. Trouble. Server errors halve the ceiling, and a host that runs short wears it down.

It never falls below where it started.
"""

import math
from collections import deque
from typing import NamedTuple

from proveout_runner.model.scheduling import Limit

_FASTEST_GROWTH = 16.0
_SECOND_GROWTH = 2.0
_GENTLE_GROWTH = 1.25
# The longest that growth may make a request wait, should the server queue. One that states its rate limits
# has said that it will not.
_LONGEST_QUEUE = 90.0
_PROMPT = 1.5
_QUEUED = 2.0
# Differences of less than this many seconds are the network's or the host's.
_JITTER = 0.05
_WINDOW = 16
_MOST_FAILURES = 3
_SAMPLES_OF_A_SIZE = 12
_MOST_SIZES = 64
_LEAST_STEP = 10


class Sample(NamedTuple):
    """One answered request."""

    model: str
    # The request's bytes, and the answer's tokens or, failing that, its bytes.
    size: int
    output: int
    level: int
    sent_at: float
    seconds: float


class _Fall(NamedTuple):
    """A fall for a queue, which the answers after it have yet to bear out."""

    level: float
    slowdown: float


class Quickest:
    """The quickest answers so far to requests of each size, which say how long one should take."""

    def __init__(self) -> None:
        self._by_size: dict[tuple[str, int, int], tuple[Sample, int]] = {}

    def expect(self, sample: Sample) -> float:
        """Takes a sample, and returns the seconds that it should have taken at most, with no queue.

        An answer that is twice as long, or to a request that is, may take twice the time.
        """
        size = sample.model, sample.size.bit_length() // 2, sample.output.bit_length()
        best, count = self._by_size.get(size, (sample, 0))
        # The quickest of thousands is a fluke, so a later one counts only if it met less load.
        if sample.seconds < best.seconds and (count < _SAMPLES_OF_A_SIZE or sample.level < best.level):
            best = sample
        if count or len(self._by_size) < _MOST_SIZES:
            self._by_size[size] = best, count + 1
        scaled = (
            one.seconds * max(1.0, sample.size / max(one.size, 1), sample.output / max(one.output, 1))
            for one, _ in self._by_size.values()
            if one.model == sample.model
        )
        return min(scaled, default=sample.seconds)


class Concurrency:
    def __init__(self, start: int, most: int, timeout: float, *, is_costly: bool = False) -> None:
        """`timeout` is the least that an attempt has. `is_costly`: each takes much of the host's room."""
        self.proven = 0.0
        self.limit = Limit.EVIDENCE
        self.start, self._most, self._timeout = start, most, timeout
        self._fastest = 2.0 if is_costly else _FASTEST_GROWTH
        self._allowed = float(start)
        self._remembered = 0
        self._longest_attempt = 0.0
        self._seconds = 0.0
        self._states_limits = False
        self._quickest = Quickest()
        # How much slower than the quickest answers are with no queue.
        self._usual = 1.0
        # The first answers at the first width, as seconds and those expected. No queue is blamed for as much.
        self._at_start: list[tuple[float, float]] = []
        # How many answers were prompt.
        self._prompt = 0
        # Of the answers to requests that were sent since the last fall: level, seconds, and those expected.
        self._window: deque[tuple[int, float, float]] = deque(maxlen=_WINDOW)
        self._failures: deque[bool] = deque(maxlen=_WINDOW)
        self._fell_at = -math.inf
        self._fall: _Fall | None = None
        # The level that the server was last found to manage, and how that was found.
        self._capacity: float | None = None
        self._found_by = Limit.QUEUE
        self._host_room = math.inf
        self._host_seen_at = -math.inf

    @property
    def ceiling(self) -> int:
        """The most attempts, and requests, that the evidence allows at once."""
        grown = max(self.proven * self._growth, self._remembered)
        if len(self._window) == _WINDOW and self._capacity is None:
            # Only more load can tell slow answers from queued ones.
            grown = max(grown, self.start * min(self._growth, 2.0))
        return max(self.start, int(min(grown, self._allowed, self._host_room, self._most)))

    @property
    def found(self) -> int:
        """The level that a later run may start from. 0 if this one has found out nothing."""
        has_found = self.proven > self.start or self._fell_at > -math.inf
        return int(min(self.ceiling, self.proven * _GENTLE_GROWTH)) if has_found else 0

    def remember(self, proven: int, *, is_same_code: bool) -> None:
        """Takes the level that an earlier run proved. Only code that has changed must show itself again."""
        self._remembered = proven
        if is_same_code:
            self._allowed = max(self._allowed, proven)

    def attempt_ended(self, seconds: float) -> None:
        """Takes an attempt that has shown nothing against running more."""
        self._allowed += self._fastest
        self._longest_attempt = max(self._longest_attempt, seconds)

    def answered(self, now: float, sample: Sample, *, states_limits: bool = False) -> None:
        expected = self._quickest.expect(sample) * self._usual + _JITTER
        self._seconds += (sample.seconds - self._seconds) / (8 if self._seconds else 1)
        self._states_limits = states_limits
        if sample.sent_at <= self._fell_at:
            return
        self._failures.append(False)
        self._window.append((sample.level, sample.seconds, expected))
        if sample.seconds <= expected * (_GENTLE_GROWTH if self._is_wary else _PROMPT):
            # The first request that a server takes need not be the first that was sent.
            self._prompt += 1
            self.proven = max(self.proven, min(sample.level, self._prompt))
        if sample.level <= self.start and len(self._at_start) < _WINDOW and self._fell_at == -math.inf:
            self._at_start.append((sample.seconds, expected))
        if len(self._window) == _WINDOW:
            self._look_for_a_queue(now)

    def failed(self, now: float, level: int, sent_at: float) -> None:
        """Takes a request that met a server's error, or no answer."""
        if sent_at > self._fell_at:
            self._failures.append(True)
            if sum(self._failures) >= _MOST_FAILURES and level > self.start:
                self._fall_to(now, level / 2, Limit.ERRORS)

    def width(self, now: float, running: int, held: int, late: int, *, host_is_short: bool) -> int:
        """How many attempts should run, given how many do. Of those, `held` wait for the pace, and `late`
        should have made their first request by now."""
        if now >= self._host_seen_at + 1:
            self._host_seen_at = now
            if host_is_short:
                self._host_room = max(self.start, 0.8 * min(running, self._host_room))
            else:
                self._host_room *= 1.5
        active, ceiling = running - held - late, self.ceiling
        wanted = active + max(active // 4, 2 if held or late else _LEAST_STEP)
        if ceiling >= self._most and running >= self._most:
            self.limit = Limit.MOST
        elif self._host_room < ceiling + 1 and wanted >= ceiling:
            self.limit = Limit.HOST
        elif held and active < ceiling:
            self.limit = Limit.RATE
        elif late and wanted <= running:
            self.limit = Limit.AGENT
        else:
            self.limit = self._found_by if self._is_wary else Limit.EVIDENCE
        return max(self.start, min(wanted, ceiling))

    @property
    def _is_wary(self) -> bool:
        """Whether it is near a level at which the server was found to give out."""
        return self._capacity is not None and self.proven < _QUEUED * max(self._capacity, self.start)

    @property
    def _growth(self) -> float:
        if self._is_wary:
            return _GENTLE_GROWTH
        # A queue may hold two requests of an attempt before it is noticed, and gets half its spare time.
        spare = (self._timeout - self._longest_attempt) / 4
        wait = spare if self._states_limits else min(spare, _LONGEST_QUEUE)
        fastest = self._fastest if self._fell_at == -math.inf else min(self._fastest, _SECOND_GROWTH)
        return max(_GENTLE_GROWTH, min(fastest, wait / max(self._seconds, _JITTER)))

    def _look_for_a_queue(self, now: float) -> None:
        level = sum(level for level, _, _ in self._window) / _WINDOW
        slowdowns = sorted(seconds / expected for _, seconds, expected in self._window)
        # A queue adds the same wait to long and short answers, and a server that is shared out multiplies.
        wait = sorted(seconds - expected for _, seconds, expected in self._window)[1]
        mean = sum(seconds for _, seconds, _ in self._window) / _WINDOW
        slowdown = max(slowdowns[1], mean / max(mean - wait, _JITTER))
        taken, due = map(sum, zip(*self._at_start, (_JITTER, _JITTER), strict=True))
        queued = _QUEUED * max(taken / due / self._usual, 1.0)
        fall, self._fall = self._fall, None
        if fall and slowdown > max(fall.slowdown * math.sqrt(level / fall.level), queued):
            self._usual *= slowdowns[_WINDOW // 2]
            self.proven, self._capacity = fall.level, None
            self._window.clear()
        elif slowdown >= queued and level >= _PROMPT * self.start:
            self._fall_to(now, level / slowdown * queued / _QUEUED, Limit.QUEUE)
            self._fall = _Fall(level, slowdown)

    def _fall_to(self, now: float, capacity: float, why: Limit) -> None:
        self.proven = self._capacity = capacity
        self._remembered = 0
        self._found_by, self._fell_at, self._fall = why, now, None
        self._window.clear()
        self._failures.clear()
