"""When the next request may go to a server that limits its rate. It has no clock and no I/O.

Nothing is held until the server gives a reason. Then a request goes at the latest of three times:

1. Pause. A refusal stops everybody for as long as the server asks. If it does not say, or says only "within
   a second", the pause is short, and doubles while nothing gets through.
2. Rate. The allowance is empty at each refusal, so what was accepted between two of them is the allowed
   rate, whether the server counts requests or tokens, in buckets or in windows. Sending starts just under
   that rate, and speeds up until the next refusal, which is how a limit that has risen is found.
3. Stated limits. What an answer's headers said was left, less what has been sent since, must cover the
   request. A statement holds only until its own reset, so one that is misread idles nothing for long.
"""

import enum
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from proveout_common.model_apis.limit_headers import INPUT_TOKENS, OUTPUT_TOKENS, REQUESTS, Stated

# A server that asks for more has a limit by the hour or the day, which no run should sit out.
LONGEST_WAIT = 120.0
# Vendors count by the minute, so a limit that has not yielded in this time will not soon.
_PATIENCE = 70.0
_PATIENT_ROUNDS = 3
# The same for a server that has yet to answer anything.
_FIRST_PATIENCE = 20.0
_FIRST_ROUNDS = 6
_LONGEST_GUESS = 8.0
# A rate is measured over at least this many accepted requests and seconds, once there are as many.
_SAMPLE = 16
_SAMPLE_SECONDS = 0.5
# The share of the measured rate at which sending starts after a refusal, and how soon it rises.
_UNDER = 0.95
_RISE = 0.02
_DOUBLING_TIME = 0.5
_USUAL_STEP = 10
_LEAST_STEP = 3
# At this share, the measure has been shown to be wrong.
_OUTGROWN = 2.5
# How many times faster than the rate a backlog of unused allowance is spent.
_CATCH_UP = 5.0
# Refusals by chance: how many show their share, and the most that it can be.
_RECENT = 20
_MOST_BY_CHANCE = 0.6


class Hopeless(enum.Enum):
    """Why a refused request is not worth sending again."""

    STALLED = enum.auto()
    LONG_WAIT = enum.auto()
    TOO_LARGE = enum.auto()


@dataclass(slots=True, eq=False)
class Sent:
    """One sending of a request."""

    at: float
    # In bytes.
    size: int
    # The limiter's counts, with this one.
    number: int
    accepted: int
    accepted_size: int
    # How often the request was refused before, and since when nothing else has been accepted.
    refusals: int = 0
    alone_since: float = 0.0
    # The share of the measured rate at which requests went then.
    speed: float = 0.0
    is_refused: bool = False


@dataclass(slots=True)
class _Round:
    """The refusals of requests that were on their way together."""

    # When the last of them was sent, its number, and how many requests before it were accepted.
    at: float
    number: int
    accepted: int
    # How many requests had been sent when the first of them came back.
    sent: int


class _Statement(NamedTuple):
    """A stated limit, taken as a bucket that fills at an even rate."""

    limit: float
    remaining: float
    refill: float
    until: float
    of: Sent


class Limiter:
    """What is known of one allowance. Times are seconds on any clock that never goes back."""

    def __init__(self) -> None:
        # Requests a second, once it has been refused.
        self.rate: float | None = None
        self._sent = self._accepted = self._accepted_size = 0
        self._recent: deque[Sent] = deque(maxlen=256)
        self._refused: deque[int] = deque(maxlen=_RECENT)
        self._in_flight: set[Sent] = set()
        self._rounds: deque[_Round] = deque(maxlen=64)
        self._statements: dict[str, _Statement] = {}
        self._paused_until = self._due = self._held_at = -math.inf
        self._next = -math.inf
        # How many seconds of unused allowance may be made up for.
        self._credit = 1.0
        # Requests that waited and went since the last round.
        self._held = 0
        # So many of them take the speed one step up.
        self._step = 1.0
        # The rounds in a row before the last that nothing was accepted after, and when the first came.
        self._streak = 0
        self._empty_since = 0.0
        self._refusal_time = 0.0
        # Whether the rate rests on a full sample, and the highest that has.
        self._is_measured = False
        self._best_rate = 0.0
        self._by_chance = 0.0
        self._has_answered = False
        # The rounds since a request was last accepted or answered, and when the first of them was.
        self._fruitless = 0
        self._fruitless_since = 0.0
        self._too_large = math.inf
        self._tokens_a_byte = 0.25
        self._output = 0.0

    @property
    def limits(self) -> dict[str, float]:
        """The stated limits, by unit."""
        return {unit: statement.limit for unit, statement in self._statements.items()}

    def ready_at(self, size: int) -> float:
        """When a request of this many bytes may be sent."""
        ready = max(self._paused_until, self._due, self._next)
        for unit, (limit, remaining, refill, until, of) in self._statements.items():
            since = self._cost(unit, self._accepted - of.accepted, self._accepted_size - of.accepted_size)
            if (lack := min(self._cost(unit, 1, size), limit) + since - remaining) > 0:
                ready = max(ready, min(of.at + lack / refill, until) if refill else until)
        return ready

    def send(self, now: float, size: int, earlier: Sent | None, *, was_held: bool) -> Sent:
        """Counts a request as sent. `earlier` is its last sending, if that was refused."""
        self._sent += 1
        self._accepted += 1
        self._accepted_size += size
        sent = Sent(now, size, self._sent, self._accepted, self._accepted_size, alone_since=now)
        if earlier:
            sent.refusals = earlier.refusals + 1
            if sent.accepted <= earlier.accepted:
                sent.alone_since = earlier.alone_since
        if was_held:
            self._held += 1
            self._held_at = now
        if self.rate:
            sent.speed = self._speed_at(now)
            interval = 1 / (self.rate * sent.speed)
            self._due = max(self._due, now - self._credit) + interval
            self._next = now + interval / _CATCH_UP
            if self._streak and self._sent == self._rounds[-1].sent + 1:
                # It finds out for all whether the server takes requests again.
                self._next = max(self._next, now + min(1.5 * self._refusal_time, 1.0))
        self._recent.append(sent)
        self._in_flight.add(sent)
        return sent

    def drop(self, sent: Sent) -> None:
        """Takes the end of a request that was neither answered nor refused."""
        self._in_flight.discard(sent)

    def withdraw(self, sent: Sent) -> None:
        """Takes the end of a request that used none of the allowance."""
        self._in_flight.discard(sent)
        sent.is_refused = True
        self._accepted -= 1
        self._accepted_size -= sent.size
        for later in self._rounds:
            later.accepted -= later.number > sent.number

    def answer(self, sent: Sent, stated: Sequence[Stated], tokens: tuple[int, int] | None) -> None:
        """Takes an answer, with its input and output tokens if they are known."""
        self._in_flight.discard(sent)
        self._has_answered, self._fruitless = True, 0
        if sent.size >= self._too_large:
            self._too_large = math.inf
        if tokens:
            self._tokens_a_byte += (tokens[0] / max(sent.size, 1) - self._tokens_a_byte) / 8
            self._output += (tokens[1] - self._output) / 8
        self._note(sent, stated)

    def refuse(
        self, now: float, sent: Sent, stated: Sequence[Stated], wait: float | None
    ) -> float | Hopeless:
        """Takes a refusal, and the wait that it asks for. Returns when that request may be sent again."""
        self.withdraw(sent)
        self._refusal_time = now - sent.at
        self._refused.append(sent.number)
        if wait is not None and wait > LONGEST_WAIT:
            return Hopeless.LONG_WAIT
        if self._is_too_large(now, sent, stated):
            return Hopeless.TOO_LARGE
        self._note(sent, stated, taken=False)
        # Whole seconds are all that Retry-After can say, so 1 may stand for a few milliseconds.
        exact = wait if wait != 1 else None
        if sent.refusals >= _PATIENT_ROUNDS and sent.alone_since == sent.at:
            # Others get through between its tries, so it is this request that does not fit.
            return now + (exact or min(2.0 ** min(sent.refusals, 20) / 8, _LONGEST_GUESS))
        if (exact or 0.0) > 1 or not self._is_by_chance():
            self._slow_down(now, sent)
            if self._is_stalled(now, sent, promised=wait is not None):
                return Hopeless.STALLED
            interval = 1 / (self.rate or 1.0)
            guess = min(interval * 2 ** min(self._streak, 20), _LONGEST_GUESS if wait is None else wait)
            self._paused_until = max(self._paused_until, now + (exact or guess))
            # A window that has been shut for long opens with all of its allowance.
            since = self._empty_since if self._streak and now > self._empty_since + 1 else now
            self._due = since + min(interval, 1.0)
            self._credit = max(1.0, self._paused_until - since)
        return now + (wait or 0.0)

    # The rate.

    def _speed_at(self, now: float) -> float:
        """The share of the measured rate at which requests go now."""
        # A step must outlast the time that a refusal takes to come back.
        step = max(self._step, 3 * (self.rate or 0.0) * min(self._refusal_time, 1.0))
        steps = min(self._held / step, 20.0)
        speed = _UNDER + _RISE * steps**3 * math.pow(2, max(steps - 4, 0.0))
        last = self._recent[-1]
        doublings = min((now - last.at) / max(_DOUBLING_TIME, 3 * self._refusal_time), 1.0)
        return min(speed, max(last.speed, 1.0) * math.pow(2, doublings))

    def _slow_down(self, now: float, sent: Sent) -> None:
        rounds = self._rounds
        latest = _Round(sent.at, sent.number, sent.number - (self._sent - self._accepted), self._sent)
        if not rounds or sent.number > rounds[-1].sent:
            self._begin_round(now, sent, latest)
        elif sent.number > rounds[-1].number:
            latest.sent = rounds[-1].sent
            rounds[-1] = latest
        if not self._streak:
            self._measure()

    def _begin_round(self, now: float, sent: Sent, new: _Round) -> None:
        rounds = self._rounds
        if rounds and new.at > rounds[-1].at + LONGEST_WAIT + _PATIENCE:
            # They were an earlier run's, in a service that has stayed up.
            rounds.clear()
        if rounds and new.accepted <= rounds[-1].accepted:
            self._streak += 1
            rounds.pop()
        else:
            if (
                not (self.rate and rounds)
                or sent.speed > _OUTGROWN
                or self._held_at < rounds[-1].at < now - 5
            ):
                # Some of the allowance may have lain unused, so the time since says nothing of the rate.
                rounds.clear()
                self._guess(sent)
            elif self._is_measured:
                self._best_rate = max(self._best_rate, self.rate)
            self._streak, self._empty_since, self._fruitless = 0, now, 0
        rounds.append(new)
        if not self._fruitless:
            self._fruitless_since = now
        self._fruitless += 1
        self._held = 0

    def _guess(self, refused: Sent) -> None:
        """Takes the rate to be what was just sent. If that is too high, the next refusal measures it."""
        count = sum(0 <= refused.at - sent.at < 1 and not sent.is_refused for sent in self._recent)
        self.rate = max(count, min((self.rate or 1.0) * (refused.speed or 1.0), 1.0))
        self._step = max(self.rate / 2, _LEAST_STEP)

    def _measure(self) -> None:
        last, self._is_measured = self._rounds[-1], False
        for earlier in reversed(self._rounds):
            accepted, seconds = last.accepted - earlier.accepted, last.at - earlier.at
            if accepted > 0 and seconds > 0:
                self.rate = rate = accepted / seconds
                # The less it rests on, the sooner it is put to the test.
                self._step = max(min(accepted, max(rate, _USUAL_STEP)), rate / 2, _LEAST_STEP)
                if accepted >= _SAMPLE and seconds >= _SAMPLE_SECONDS:
                    self._is_measured = True
                    break

    def _is_by_chance(self) -> bool:
        """Whether refusals are taken to come however slowly requests do, as from a server that sheds load.

        That is tried whenever the rate has fallen by half, and given up if more speed brings more refusals.
        """
        if self._by_chance and self._share_refused() > self._by_chance:
            self._by_chance = 0.0
        elif self.rate and self._is_measured and self.rate < self._best_rate / 2 and not self._streak:
            self._by_chance = min(1.5 * self._share_refused() + 0.15, _MOST_BY_CHANCE)
            self.rate, self._best_rate, self._due = None, 0.0, -math.inf
            self._rounds.clear()
        return bool(self._by_chance)

    def _share_refused(self) -> float:
        return (len(self._refused) - 1) / max(max(self._refused) - min(self._refused), 1)

    # Stated limits.

    def _note(self, sent: Sent, stated: Sequence[Stated], *, taken: bool = True) -> None:
        if not taken:
            sent = Sent(sent.at, 0, sent.number, self._accepted, self._accepted_size)
        for unit, limit, remaining, reset in stated:
            if (known := self._statements.get(unit)) and known.of.number > sent.number:
                continue
            refill = max(limit - remaining, 0.0) / reset if limit and reset else (limit or 0.0) / 60
            until = sent.at + (1.0 if reset is None else min(reset, LONGEST_WAIT))
            if limit and reset and math.isclose(refill, limit / 60, rel_tol=0.1):
                # A bucket that fills in a minute, as OpenAI's and Anthropic's do, goes on so once it is full.
                until = sent.at + max(reset, 60.0)
            self._statements[unit] = _Statement(limit or math.inf, remaining, refill, until, sent)

    def _cost(self, unit: str, count: int, size: int) -> float:
        """What that many requests, of that many bytes in all, are expected to take from a limit."""
        if unit == REQUESTS:
            return count
        taken_in = 0.0 if unit == OUTPUT_TOKENS else size * self._tokens_a_byte
        return taken_in + (0.0 if unit == INPUT_TOKENS else count * self._output)

    # Giving up.

    def _is_too_large(self, now: float, sent: Sent, stated: Sequence[Stated]) -> bool:
        """Whether it was refused though the allowance was whole, as stated or after a minute's rest."""
        for unit, limit, remaining, _ in stated:
            if limit is None or remaining < 0.95 * limit or unit in (REQUESTS, OUTPUT_TOKENS):
                continue
            # Its tokens are an estimate, so one that may just fit is tried twice.
            if sent.size * self._tokens_a_byte > limit / (2 if sent.refusals else 1):
                return True
        if sent.refusals < _PATIENT_ROUNDS:
            return False
        is_largest = all(one.is_refused or one.size < sent.size / 1.5 for one in self._recent)
        if self._has_answered and is_largest and now - sent.alone_since >= _PATIENCE - _LONGEST_GUESS:
            self._too_large = min(self._too_large, sent.size)
        return sent.size >= 0.9 * self._too_large

    def _is_stalled(self, now: float, sent: Sent, *, promised: bool) -> bool:
        if any(other.at < sent.at - 2 * self._refusal_time - 1 for other in self._in_flight):
            # An earlier request was accepted, and is still being worked on.
            return False
        seconds = now - self._fruitless_since
        if self._fruitless >= _PATIENT_ROUNDS and seconds >= _PATIENCE:
            return True
        is_due = promised or seconds >= _FIRST_PATIENCE
        return is_due and not self._has_answered and self._streak + 1 >= _FIRST_ROUNDS
