"""Makes every decision on an attempt's model requests. Whoever holds the connection only sends:

while True:
    admission = await requests.begin(request)
    if admission is recalled or refused: answer with that
    response = send it
    if not requests.end(response): break
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from proveout_common.rpc.faults import Fault, as_fault
from proveout_protos.model_pb2 import Error, RecordedRequest, Usage
from proveout_protos.requests_pb2 import ENDING_ABANDONED, Admission, ModelRequest, ModelResponse
from proveout_runner.model_requests.clock import RequestClock, Span

if TYPE_CHECKING:
    from proveout_common.model_apis.formats.answer import Answer
    from proveout_common.model_apis.formats.request import Request
    from proveout_runner.model_requests.metering import Entry
    from proveout_runner.model_requests.reading import Reading

ABANDONED = "model-request-abandoned"
# An agent that is being stopped hears of its refusal only after this, so that it cannot act on it first.
_STOPPING_TIME = 0.25


class Permit(Protocol):
    """The pace's leave to send one request once."""

    def end(self, response: ModelResponse, usage: Usage | None) -> bool:
        """Tells the pace what came of it. Returns whether that was a rate limit which is to be waited out."""


class Pacing(Protocol):
    """Holds requests to the pace of their endpoints and keys."""

    async def admit(self, request: ModelRequest, model: str, earlier: Permit | None) -> Permit:
        """Waits until the request may be sent. `earlier` is its last permit, if that met a rate limit.
        A Fault refuses the request."""


class Recalling(Protocol):
    """The answers that earlier tries of one attempt got."""

    async def look_up(self, request: ModelRequest, parsed: "Request") -> ModelResponse | None:
        """The answer to the same request, if there is one. It is asked once for each request, in order.
        With no status, it is only the time that the request has taken already. If it is abandoned, the agent
        gave up within its `duration`, and it is to be looked up again if the agent now waits longer."""

    def keep(
        self,
        request: ModelRequest,
        response: ModelResponse,
        recorded: RecordedRequest,
        answer: "Answer",
        *,
        timed_out: bool,
    ) -> None:
        """Hears of each request of the agent's that has ended: a failed or a recalled one too."""


class Account(Protocol):
    """What the attempt keeps of its agent's requests, and allows them."""

    def begin(self, request: ModelRequest) -> "Entry":
        """Notes a request that is about to be decided on."""

    def refusal(self) -> Error | None:
        """Why the request that has just begun may not be answered, if so. The agent is then being stopped."""

    def end(self, entry: "Entry", reading: "Reading") -> None:
        """Counts what came of a request."""


@dataclass(eq=False, slots=True)
class _Open:
    """A request that has begun and not ended."""

    request: ModelRequest
    admission: asyncio.Future[Admission]
    began_at: float
    # None unless it is the agent's.
    entry: "Entry | None"
    # On the attempt's clock and, if it is the agent's, then on the agent's.
    spans: dict[RequestClock, Span]
    deciding: asyncio.Task[None] | None = None
    permit: Permit | None = None
    sent_at: float | None = None
    timed_out: bool = False
    # It waits as it did in an earlier try, in which it was sent and given up.
    is_repeated: bool = False


class Requests:
    """One attempt's model requests."""

    def __init__(
        self,
        pacing: Pacing | None = None,
        recall: Recalling | None = None,
        *,
        account: Account | None = None,
        clock: Callable[[], float] = time.monotonic,
        pass_time: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        """`pass_time` moves the attempt's clocks on, by the time that a recalled answer once took."""
        # What went wrong with the agent's latest request, unless it was the agent that gave up on it.
        self.failure: Error | None = None
        # How many of its requests may have been paid for. Until that grows, a retry pays nothing twice.
        self.answered = 0
        # The seconds that its recalled answers stand for.
        self.recalled_time = 0.0
        self._pacing = pacing
        self._recall = recall
        self._account = account
        self._clock = clock
        self._pass_time = pass_time
        self._attempts_clock, self._agents_clock = RequestClock(clock), RequestClock(clock)
        self._open: dict[str, _Open] = {}
        self._listeners: list[Callable[[RecordedRequest, Answer], None]] = []
        self._is_over = False

    def begin(self, request: ModelRequest, *, by_agent: bool = True) -> asyncio.Future[Admission]:
        """Decides on a request, which may take a wait. One that is to be sent must be ended, and so must one
        whose caller stops waiting. A request that is not the agent's is only paced."""
        loop = asyncio.get_running_loop()
        admission = loop.create_future()
        if by_agent and self._is_over:
            _admit(admission, Admission(id=request.id, refused=_given_up().error))
            return admission
        if one := self._open.get(request.id):
            one.admission = admission
        else:
            one = self._open[request.id] = self._note(request, admission, by_agent=by_agent)
            if self._account and by_agent and (refusal := self._account.refusal()):
                loop.call_later(_STOPPING_TIME, _admit, admission, self._refuse(one, refusal))
                return admission
        one.deciding = asyncio.create_task(self._decide(one))
        return admission

    def end(self, response: ModelResponse) -> bool:
        """Takes what came of a request. Returns whether to begin it again, since it met a rate limit."""
        if (one := self._open.get(response.id)) is None:
            return False
        if one.sent_at is None:
            if one.deciding:
                one.deciding.cancel()
            reading, response.is_unsent = _given_up()._replace(is_free=not one.is_repeated), True
            self._settle(one, response, reading)
            _admit(one.admission, Admission(id=response.id, refused=reading.error))
            return False
        from proveout_runner.model_requests.reading import read

        reading = read(one.request, response)
        usage = reading.answer.usage
        if one.permit and one.permit.end(response, usage if usage.ListFields() else None):
            one.sent_at = None
            for clock, span in one.spans.items():
                clock.hold(span)
            return True
        self._settle(one, response, reading)
        return False

    def on_answer(self, listener: "Callable[[RecordedRequest, Answer], None]") -> None:
        """Has `listener` hear of each request of the agent's that ends, before the agent can act on it."""
        self._listeners.append(listener)

    def waited(self) -> float:
        """The seconds so far for which the pace held the attempt up."""
        return self._attempts_clock.waited()

    def agent_waited(self) -> float:
        """The same, for the agent alone."""
        return self._agents_clock.waited()

    def time_out(self) -> None:
        """Hears that the agent's time is up, and that it is about to be stopped."""
        for one in self._open.values():
            one.timed_out = True

    def end_agent(self) -> None:
        """Abandons the agent's requests that have not ended, and refuses any more."""
        self._is_over = True
        self._abandon([name for name, one in self._open.items() if one.entry])

    def close(self) -> None:
        """Abandons all requests that have not ended."""
        self._is_over = True
        self._abandon(list(self._open))
        # These refer back to the attempt, which is otherwise freed only by a later collection.
        self._account, self._listeners, self._pass_time = None, [], lambda seconds: None

    def _abandon(self, names: list[str]) -> None:
        for name in names:
            self.end(ModelResponse(id=name, ending=ENDING_ABANDONED))

    def _note(self, request: ModelRequest, admission: asyncio.Future[Admission], *, by_agent: bool) -> _Open:
        entry = self._account.begin(request) if self._account and by_agent else None
        clocks = (self._attempts_clock, self._agents_clock)[: 1 + by_agent]
        return _Open(request, admission, self._clock(), entry, {clock: clock.begin() for clock in clocks})

    async def _decide(self, one: _Open) -> None:
        admission, recalled = Admission(id=one.request.id), None
        is_to_send = not one.request.was_sent
        try:
            parsed = one.entry.parsed if one.entry and not one.entry.may_leak else None
            if is_to_send and self._recall and parsed and one.permit is None:
                recalled = await self._look_up(one, self._recall, parsed)
            if is_to_send and self._pacing and recalled is None:
                one.permit = await self._pacing.admit(one.request, _model_of(one), one.permit)
        except Exception as error:
            _admit(one.admission, self._refuse(one, as_fault(error).error))
            return
        if recalled is None:
            one.sent_at = self._clock()
            for clock, span in one.spans.items():
                clock.send(span)
        else:
            from proveout_runner.model_requests.reading import read

            admission.recalled.CopyFrom(recalled)
            admission.recalled.id = one.request.id
            self._settle(one, recalled, read(one.request, recalled), recalled=True)
        _admit(one.admission, admission)

    async def _look_up(self, one: _Open, recall: Recalling, parsed: "Request") -> ModelResponse | None:
        """Recalls a request, and counts the time that it once took."""
        while (recalled := await recall.look_up(one.request, parsed)) is not None:
            self.recalled_time += recalled.share
            self._pass_time(recalled.share)
            if one.timed_out:
                # The answer would have come too late for the agent to act on it.
                await asyncio.sleep(_STOPPING_TIME)
                raise Fault.of(_given_up().error or Error())
            if recalled.ending != ENDING_ABANDONED:
                return recalled if recalled.status else None
            # The agent's own timeouts go by the real clock. The wait is its time only if it gives up again.
            for clock, span in one.spans.items():
                clock.send(span)
            one.is_repeated = True
            await asyncio.sleep(recalled.duration)
            one.is_repeated = False
            for clock, span in one.spans.items():
                clock.hold(span)
        return None

    def _refuse(self, one: _Open, error: Error) -> Admission:
        from proveout_runner.model_requests.reading import unsent

        self._settle(one, ModelResponse(id=one.request.id, is_unsent=True), unsent(error))
        return Admission(id=one.request.id, refused=error)

    def _settle(
        self, one: _Open, response: ModelResponse, reading: "Reading", *, recalled: bool = False
    ) -> None:
        """Ends a request for good."""
        del self._open[one.request.id]
        shares = [clock.end(span) for clock, span in one.spans.items()]
        if self._account is None or one.entry is None:
            return
        recorded, now = one.entry.recorded, self._clock()
        recorded.status, recorded.recalled = response.status, recalled
        recorded.duration = response.duration or now - (one.sent_at or now)
        recorded.waited = (one.sent_at or now) - one.began_at
        self._account.end(one.entry, reading)
        self.answered += not reading.is_free
        if reading.error is None or reading.error.code != ABANDONED:
            self.failure = reading.error
        if self._recall and not one.request.was_sent:
            if not recalled:
                response.share = shares[-1]
            self._recall.keep(one.request, response, recorded, reading.answer, timed_out=one.timed_out)
        for listener in self._listeners:
            listener(recorded, reading.answer)


def _model_of(one: _Open) -> str:
    if one.entry:
        return one.entry.recorded.model
    from proveout_common.model_apis.formats.reading import read_request

    parsed = read_request(one.request.api, one.request.url, one.request.body, is_certain=True)
    return parsed.model if parsed else ""


def _admit(future: asyncio.Future[Admission], admission: Admission) -> None:
    if not future.done():
        future.set_result(admission)


def _given_up() -> "Reading":
    from proveout_runner.model_requests.reading import abandoned, unsent

    return unsent(abandoned())
