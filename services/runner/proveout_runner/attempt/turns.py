"""An attempt's turns: one at a time, retried only when that pays nothing twice, and always recorded."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from proveout_common.rpc.faults import Fault, backoff
from proveout_common.text.i18n import N_, sentences
from proveout_common.text.templates import add_text, message_of, set_message
from proveout_common.text.truncation import start_of
from proveout_protos.model_pb2 import (
    OWNER_INFRASTRUCTURE,
    TURN_STATUS_COMPLETED,
    TURN_STATUS_FAILED,
    TURN_STATUS_UNSPECIFIED,
    Error,
    FailureClass,
    Reply,
    SourceLine,
    Turn,
)
from proveout_protos.worker_pb2 import Send
from proveout_runner.attempt.agent import Agent, Recorded
from proveout_runner.attempt.deadline import Deadline
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.attempt.spending import Spending
from proveout_runner.attempt.workspace import Workspace
from proveout_runner.model.agent_spec import OWN_CODE_KINDS
from proveout_runner.model_requests.path import Requests

TRIES_PER_TURN = 4
RETRIES_PER_ATTEMPT = 8
# Waiting counts against no timeout, so it needs a limit of its own.
_LONGEST_WAIT = 600.0
TURN_TIMEOUT = "turn-timeout"


class _Moment(NamedTuple):
    """The attempt's time, and the totals so far of what its agent's own stopwatch gets wrong."""

    now: float = 0.0
    waited: float = 0.0
    recalled: float = 0.0
    loading: float = 0.0


@dataclass(eq=False)
class Turns:
    """Sends an eval's messages to its agent."""

    agent: Agent
    workspace: Workspace | None
    recorder: Recorder
    spending: Spending
    requests: Requests
    # Waits for that many seconds, off the attempt's clock and without its slot.
    back_off: Callable[[float], Awaitable[None]]
    # Stops what is left running of a function agent's turn.
    stop_agent: Callable[[], Awaitable[object]]
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    _retries: int = 0
    _try_began: _Moment = field(default_factory=_Moment)
    # That of the running turn, if it has one.
    _deadline: Deadline | None = None

    async def take(self, send: Send, source: SourceLine) -> Turn:
        """Takes one turn, records it and prices it. The caller holds the lock. A turn that fails or is cut
        short keeps what it had reported."""
        recorder = self.recorder
        turns = recorder.evidence.turns
        index = len(turns)
        if self.workspace:
            await self.workspace.begin_turn(index)
        self._try_began = self._moment()
        start = self._try_began.now
        turn = turns.add(index=index, session=send.session, message=send.message, source=source, start=start)
        timing = recorder.evidence.timing.add(name="agent.run", start=start)
        if send.files:
            turn.files.extend(send.files)
        if send.HasField("responds_to"):
            turn.responds_to = send.responds_to
        outer = recorder.phase
        recorder.show("agent.run")
        timed = None
        try:
            reply = await self._reply(send, turn)
            self._refuse_after_outage(reply)
            if reply.HasField("duration"):
                timed = seconds if 0 <= (seconds := reply.duration) < math.inf else None
                reply.ClearField("duration")
            turn.reply.CopyFrom(reply)
            if not reply.status:
                turn.reply.status = TURN_STATUS_COMPLETED
        except Fault as fault:
            if fault.code != TURN_TIMEOUT:
                self._blame_the_outage(fault.error, start)
                recorder.fail(fault.error)
            raise
        finally:
            timing.duration = recorder.now() - start
            turn.duration = self._duration(turn, timed)
            if recorder.phase == "agent.run":
                recorder.show(outer)
        if self.workspace:
            await self.workspace.end_turn()
        self.spending.end_turn(turn)
        if self.spending.limits.names and not isinstance(self.agent, Recorded):
            self._vouch_for_limits(turn)
        return turn

    def pass_time(self, seconds: float) -> None:
        """Counts time that did not pass against the running turn's timeout."""
        if self._deadline:
            self._deadline.charge(seconds)

    def note_partial(self, reply: Reply) -> None:
        """Keeps what the running turn has done so far. It may come just after that turn was cut short."""
        turns = self.recorder.evidence.turns
        if turns and turns[-1].reply.status == TURN_STATUS_UNSPECIFIED:
            turns[-1].reply.CopyFrom(reply)
            turns[-1].reply.status = TURN_STATUS_UNSPECIFIED
            turns[-1].reply.ClearField("duration")
        self.spending.check()

    async def _reply(self, send: Send, turn: Turn) -> Reply:
        """Asks the agent, and again after a failure that is safe to retry."""
        while True:
            try:
                if (send.timeout or self.spending.limits.names) and not isinstance(self.agent, Recorded):
                    return await self._reply_within_limits(send, turn)
                return await self.agent.reply(send, turn.index)
            except Fault as fault:
                failure = fault.error.failure_class
                if not self._may_retry(failure, turn):
                    if turn.retries:
                        tries = f" (after {len(turn.retries) + 1} tries)"
                        set_message(fault.error, message_of(fault.error) + tries)
                    raise
                wait = failure.retry_after if failure.HasField("retry_after") else backoff(len(turn.retries))
                reason = failure.reason or start_of(fault.error.message, 200) or fault.code
            turn.retries.append(reason)
            self._retries += 1
            self.recorder.note(f"{reason}: trying again in {wait:.1f} s")
            await self.back_off(wait)
            self._try_began = self._moment()

    async def _reply_within_limits(self, send: Send, turn: Turn) -> Reply:
        """One try, with the turn's whole timeout: waiting out a rate limit takes none of the agent's."""
        limits, reached = self.spending.limits, list[tuple[str, str]]()

        def cut_short(name: str = "", words: str = "") -> None:
            if not reached:
                reached.append((name, words))
                cut.reschedule(0)

        def time_out() -> None:
            self.requests.time_out()
            cut_short()

        try:
            async with asyncio.timeout(None) as cut:
                limits.end_turn = cut_short
                if send.timeout:
                    self._deadline = Deadline(send.timeout, self._clock, time_out)
                return await self.agent.reply(send, turn.index)
        except TimeoutError:
            if not cut.expired():
                raise
        finally:
            if self._deadline:
                self._deadline.stop()
            limits.end_turn = self._deadline = None
        if reached[0][0]:
            return await self._end_at_limit(turn, *reached[0])
        if outage := self.spending.outage:
            # Its work so far would be graded, as if it had had its time.
            raise _outage_fault(outage, message_of(outage))
        message = N_("The agent was stopped after {seconds} s.").format(seconds=f"{send.timeout:g}")
        self.recorder.log(message)
        raise Fault(TURN_TIMEOUT, message)

    async def _end_at_limit(self, turn: Turn, name: str, words: str) -> Reply:
        """The reply for a turn that a limit has ended: all that the agent had reported by then."""
        self.recorder.log(words)
        # What an earlier turn said does not cover this one.
        self.recorder.agent_use = None
        await self.stop_agent()
        reply = Reply()
        reply.CopyFrom(turn.reply)
        reply.status, reply.limit_reached = TURN_STATUS_FAILED, name
        return reply

    def _vouch_for_limits(self, turn: Turn) -> None:
        spending = self.spending
        try:
            spending.limits.vouch(turn, self.recorder, spending.metered(), saw_the_turn=spending.saw(turn))
        except Fault as fault:
            # As a turn that broke off, it ends the same way in a regrade.
            fault.error.phase = "agent.run"
            turn.reply.ClearField("status")
            self.recorder.fail(fault.error)
            raise

    def _refuse_after_outage(self, reply: Reply) -> None:
        """A reply that follows an outage, with no answer in between, is only the agent's way to report it."""
        outage = self.spending.outage_since(self._try_began.now)
        if outage is None or reply.limit_reached or self.spending.kind not in OWN_CODE_KINDS:
            return
        if outage.code == "model-stream-broken":
            # It may be the agent's own timeout that ended the request.
            return
        self.note_partial(reply)
        message = N_("The agent replied, but its last model request had failed, so the reply is not graded.")
        fault = _outage_fault(outage, sentences(message, message_of(outage)))
        if outage.failure_class.scope:
            fault.error.failure_class.scope = outage.failure_class.scope
        raise fault

    def _blame_the_outage(self, error: Error, since: float) -> None:
        """An exception that nobody has classified is the infrastructure's if a request had just failed so."""
        outage = self.spending.outage_since(since)
        if outage and error.code == "agent-raised" and not error.HasField("failure_class"):
            error.failure_class.owner, error.failure_class.scope = (
                OWNER_INFRASTRUCTURE,
                outage.failure_class.scope,
            )
            add_text(error, "causes", message_of(outage))

    def _clock(self) -> float:
        return self.recorder.clock() - self.requests.agent_waited()

    def _moment(self) -> _Moment:
        requests, loading = self.requests, self.spending.prices.loading_time or 0.0
        return _Moment(self.recorder.now(), requests.agent_waited(), requests.recalled_time, loading)

    def _duration(self, turn: Turn, timed: float | None) -> float:
        """The agent's own time in the last try. `timed` is what was measured where it ran."""
        began = self._try_began
        # chat() times only the model's answer.
        if not self.spending.saw(turn) or (timed is not None and self.spending.kind == "chat"):
            return self.recorder.now() - began.now if timed is None else timed
        now = self._moment()
        seconds = now.now - began.now if timed is None else timed + now.recalled - began.recalled
        return max(0.0, seconds - (now.waited - began.waited) - (now.loading - began.loading))

    def _may_retry(self, failure: FailureClass, turn: Turn) -> bool:
        return (
            failure.retryable
            and not turn.HasField("reply")
            and failure.retry_after <= _LONGEST_WAIT
            and len(turn.retries) + 1 < TRIES_PER_TURN
            and self._retries < RETRIES_PER_ATTEMPT
        )


def _outage_fault(outage: Error, message: str) -> Fault:
    fault = Fault(outage.code, message)
    fault.error.owner = OWNER_INFRASTRUCTURE
    return fault
