"""An attempt's time as it would have passed had none of its requests waited for the pace."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(eq=False, slots=True)
class Span:
    """One request's time."""

    # When it began, by the attempt's time.
    start: float
    # When it was sent, by the real clock. None while it waits.
    sent_at: float | None = None


class RequestClock:
    """Works out how much of the real time is not the attempt's.

    While requests are open, the attempt's time is the latest that any of them would have reached had it been
    sent when it began. So requests that were meant to overlap still do, however the pace spreads them, and
    one that waits takes nothing off another that is being answered.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._open: set[Span] = set()
        self._waited = 0.0
        # The attempt's time is at least this.
        self._reached = 0.0
        # The time up to here has been shared out among requests that ended.
        self._shared = 0.0

    def waited(self) -> float:
        """The seconds so far that do not count."""
        if self._open:
            now = self._clock()
            sent = (one.start + now - one.sent_at for one in self._open if one.sent_at is not None)
            self._waited = now - max(self._reached, max(sent, default=self._reached))
        return self._waited

    def begin(self) -> Span:
        self._reached = self._clock() - self.waited()
        if not self._open:
            self._shared = self._reached
        self._open.add(span := Span(self._reached))
        return span

    def send(self, span: Span) -> None:
        span.sent_at = self._clock()

    def hold(self, span: Span) -> None:
        """Takes back a try that met a rate limit."""
        span.sent_at = None

    def end(self, span: Span) -> float:
        """Returns the request's share of the attempt's time. The shares of those that overlap add up to the
        time that they took together."""
        if span.sent_at is not None:
            self._reached = max(self._reached, span.start + self._clock() - span.sent_at)
        self.waited()
        self._open.remove(span)
        share, self._shared = self._reached - self._shared, self._reached
        return share
