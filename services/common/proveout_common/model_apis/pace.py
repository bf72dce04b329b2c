"""Holds model requests to the pace of their endpoint and key, which all callers in a process share.

    permit = None
    while True:
        permit = await pace_of(url, key_digest).admit(model, len(body), earlier=permit)
        response = send it
        if not permit.end(status, headers, rejection, usage): break

limiter.py says when a request may go. This says whose: that of the attempt which began first.
"""

import asyncio
import functools
import heapq
import itertools
import math
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from proveout_common.model_apis.limit_headers import Stated, stated_limits
from proveout_common.model_apis.limiter import Hopeless, Limiter, Sent
from proveout_common.model_apis.rejections import Cause, Rejection
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.truncation import start_of
from proveout_protos.model_pb2 import Usage

_LONGEST_DETAIL = 500
# A timer may fire this much early.
_EARLY = 1e-4
_MOST_PACES = 1024
_REFUSALS_IN_PLACE = 2

_paces: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, dict[tuple[str, str], Pace]]"
_paces = weakref.WeakKeyDictionary()
_arrivals = itertools.count()


class GaveUp(Fault):
    """A rate limit that waiting will not lift."""

    def __init__(self, why: Hopeless, rejection: Rejection, host: str) -> None:
        if why is Hopeless.TOO_LARGE:
            message = N_(
                "A request is larger than the rate limit of {host} allows at once. "
                "Send less, or have the limit raised. {detail}"
            )
        elif why is Hopeless.LONG_WAIT:
            message = N_("The rate limit of {host} asks for a wait of {seconds} s. Run again then. {detail}")
        else:
            message = N_(
                "{host} keeps refusing every request for its rate limit. "
                "Check the key's limits and what else uses it, and run again. {detail}"
            )
        detail, seconds = start_of(rejection.detail, _LONGEST_DETAIL), f"{rejection.retry_after or 0:.0f}"
        super().__init__("model-rate-limited", message.format(host=host, detail=detail, seconds=seconds))
        self.why = why
        self.rejection = rejection


class Caller:
    """A source of requests, such as a judge or an experiment, and the limits that it sets on its own."""

    def __init__(self, max_concurrency: int | None = None, requests_per_minute: float | None = None) -> None:
        self.max_concurrency = max_concurrency
        self.requests_per_minute = requests_per_minute
        self.in_flight = 0
        self._sent_at = -math.inf
        self._lines: set[_Line] = set()

    def wake(self) -> None:
        """Lets go what its limits now have room for."""
        for line in list(self._lines):
            line.advance()

    def _ready_at(self) -> float:
        if self.max_concurrency and self.in_flight >= self.max_concurrency:
            return math.inf
        return self._sent_at + 60 / self.requests_per_minute if self.requests_per_minute else -math.inf


class Permit:
    """Leave to send one request once. It must be ended."""

    def __init__(self, line: "_Line", waiter: "_Waiter", sent: Sent) -> None:
        self._line, self._sent = line, sent
        self._model, self._caller, self._place = waiter.model, waiter.caller, waiter.place
        self._is_open = True
        # After a refusal: when the request may go again, or why it may not.
        self._again: float | GaveUp = 0.0

    def end(
        self,
        status: int = 0,
        headers: Mapping[str, str] | None = None,
        rejection: Rejection | None = None,
        usage: Usage | None = None,
    ) -> bool:
        """Says what came of the request. Returns whether that was a rate limit: then admit it again.

        The headers' names are in lower case. With no status, there was no response.
        """
        if not self._is_open:
            return False
        self._is_open = False
        line, sent, now = self._line, self._sent, asyncio.get_running_loop().time()
        stated = stated_limits(headers or {}, now - sent.at)
        refusal = rejection if rejection and rejection.cause is Cause.RATE_LIMIT else None
        if line.pace.has_moved(line, self._model, stated, refusal):
            # What it says is of an allowance that this line does not stand for.
            line.limiter.drop(sent)
            self._again = now + (refusal.retry_after or 0.0) if refusal else 0.0
        elif refusal:
            self._take_refusal(now, stated, refusal)
        elif rejection and rejection.cause is Cause.OVER_LIMIT:
            line.limiter.withdraw(sent)
        elif 200 <= status < 300 and not rejection:
            tokens = (usage.input + usage.cache_write, usage.output) if usage and usage.input else None
            line.limiter.answer(sent, stated, tokens)
        else:
            line.limiter.drop(sent)
        self._caller.in_flight -= 1
        self._caller.wake()
        # Not at once, so that a refused request is back in its place first.
        asyncio.get_running_loop().call_soon(line.advance)
        return refusal is not None

    def _take_refusal(self, now: float, stated: list[Stated], refusal: Rejection) -> None:
        line = self._line
        again = line.limiter.refuse(now, self._sent, stated, refusal.retry_after)
        self._again = GaveUp(again, refusal, line.pace.host) if isinstance(again, Hopeless) else again
        if again is Hopeless.STALLED:
            for waiter in line.take_all():
                waiter.permit.set_exception(GaveUp(again, refusal, line.pace.host))


@dataclass(order=True, slots=True)
class _Waiter:
    place: tuple[float, int]
    model: str = field(compare=False)
    size: int = field(compare=False)
    caller: Caller = field(compare=False)
    earlier: Sent | None = field(compare=False)
    permit: asyncio.Future[Permit] = field(compare=False)
    was_held: bool = field(default=False, compare=False)


class _Line:
    """The requests that wait for one allowance."""

    def __init__(self, pace: "Pace") -> None:
        self.pace = pace
        self.limiter = Limiter()
        self.models: set[str] = set()
        self._queues: dict[Caller, list[_Waiter]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def join(self, waiter: _Waiter) -> None:
        self.models.add(waiter.model)
        heapq.heappush(self._queues.setdefault(waiter.caller, []), waiter)
        waiter.caller._lines.add(self)
        self.advance()
        waiter.was_held = True

    def take_all(self) -> list[_Waiter]:
        waiters = [waiter for queue in self._queues.values() for waiter in queue if not waiter.permit.done()]
        for queue in self._queues.values():
            queue.clear()
        self.advance()
        return waiters

    def advance(self) -> None:
        """Lets go each request whose time has come, and sets a timer for the next."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        loop = asyncio.get_running_loop()
        while heads := self._heads():
            now = loop.time()
            free = [head for head in heads if head.caller._ready_at() <= now + _EARLY]
            ready = self.limiter.ready_at(min(free).size) if free else math.inf
            if ready > now + _EARLY:
                ready = min([ready, *(head.caller._ready_at() for head in heads if head not in free)])
                if ready < math.inf:
                    self._timer = loop.call_at(ready, self.advance)
                return
            first = heapq.heappop(self._queues[min(free).caller])
            first.caller.in_flight += 1
            first.caller._sent_at = now
            sent = self.limiter.send(now, first.size, first.earlier, was_held=first.was_held)
            first.permit.set_result(Permit(self, first, sent))

    def _heads(self) -> list[_Waiter]:
        """Each caller's first request that still waits."""
        for caller, queue in list(self._queues.items()):
            while queue and queue[0].permit.done():
                heapq.heappop(queue)
            if not queue:
                del self._queues[caller]
                caller._lines.discard(self)
        return [queue[0] for queue in self._queues.values()]


class Pace:
    """The limiter of one endpoint and key.

    Its models share one allowance until the server shows that one has its own, as at most vendors: by
    stating other limits for it, or, if it states none, by naming it in a refusal.
    """

    def __init__(self, host: str) -> None:
        self.host = host
        self._shared = _Line(self)
        self._own: dict[str, _Line] = {}
        self._anybody = Caller()
        # The model whose answer last stated the shared line's limits.
        self._stated_for = ""

    def limiter(self, model: str) -> Limiter:
        return self._own.get(model, self._shared).limiter

    async def admit(
        self,
        model: str,
        size: int,
        *,
        since: float = -math.inf,
        caller: Caller | None = None,
        earlier: Permit | None = None,
    ) -> Permit:
        """Waits until a request of `size` bytes may be sent. Raises GaveUp if waiting is of no use.

        `since` is when its attempt began, and the earliest goes first. `earlier` is its last permit, if that
        met a rate limit.
        """
        loop = asyncio.get_running_loop()
        if earlier and isinstance(earlier._again, GaveUp):
            raise earlier._again
        if earlier and isinstance(earlier._again, float) and earlier._again > loop.time():
            await asyncio.sleep(earlier._again - loop.time())
        line = self._own.get(model, self._shared)
        place = earlier._place if earlier else (since, next(_arrivals))
        if earlier and earlier._sent.refusals >= _REFUSALS_IN_PLACE:
            # The server may refuse only this one, which must not keep the others from showing that.
            place = loop.time(), next(_arrivals)
        refused = earlier._sent if earlier and earlier._line is line else None
        waiter = _Waiter(place, model, size, caller or self._anybody, refused, loop.create_future())
        line.join(waiter)
        try:
            return await waiter.permit
        except asyncio.CancelledError:
            if not waiter.permit.cancelled() and not waiter.permit.exception():
                waiter.permit.result().end()
            self._own.get(model, self._shared).advance()
            raise

    def has_moved(self, line: _Line, model: str, stated: list[Stated], refusal: Rejection | None) -> bool:
        """Gives a model its own line if a response shows that it has its own allowance. Returns whether it is
        now in another line than the one that the request went by."""
        if model not in self._own:
            known = line.limiter.limits if self._stated_for != model else {}
            differs = any(one.limit and known.get(one.unit, one.limit) != one.limit for one in stated)
            is_named = refusal is not None and model in refusal.detail.replace(",", " ").split()
            if differs or (is_named and not stated):
                self._set_apart(model)
            elif stated:
                self._stated_for = model
        return self._own.get(model, self._shared) is not line

    def _set_apart(self, model: str) -> None:
        shared = self._shared
        if shared.models <= {model}:
            self._own[model], self._shared = shared, _Line(self)
            return
        self._own[model] = _Line(self)
        shared.models.discard(model)
        for waiter in sorted(shared.take_all()):
            self._own.get(waiter.model, shared).join(waiter)


def pace_of(url: str, key_digest: str) -> Pace:
    """The pace of a URL's server and a key, on the running event loop."""
    paces = _paces.setdefault(asyncio.get_running_loop(), {})
    host = _host(url)
    # The one that was used last comes last, so that a service which runs for months forgets old keys.
    paces[host, key_digest] = pace = paces.pop((host, key_digest), None) or Pace(host)
    if len(paces) > _MOST_PACES:
        del paces[next(iter(paces))]
    return pace


@functools.lru_cache(maxsize=256)
def _host(url: str) -> str:
    try:
        return urlsplit(url).netloc.rpartition("@")[2].lower().removesuffix(":443")
    except ValueError:
        return ""
