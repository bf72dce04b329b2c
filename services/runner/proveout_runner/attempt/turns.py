"""An attempt's turns: one at a time, retried only when that pays nothing twice, and always recorded."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from proveout_common.rpc.faults import Fault, backoff
from proveout_common.text.i18n import N_
from proveout_common.text.templates import message_of, set_message
from proveout_protos.model_pb2 import (
    OWNER_INFRASTRUCTURE,
    TURN_STATUS_COMPLETED,
    TURN_STATUS_UNSPECIFIED,
    FailureClass,
    Reply,
    SourceLine,
    Turn,
)
from proveout_protos.worker_pb2 import Send
from proveout_runner.attempt.agent import Agent, Recorded
from proveout_runner.attempt.deadline import time_limit
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.attempt.spending import Spending
from proveout_runner.attempt.workspace import Workspace

TRIES_PER_TURN = 4
RETRIES_PER_ATTEMPT = 8
# Waiting counts against no timeout, so it needs a limit of its own.
_LONGEST_WAIT = 600.0
TURN_TIMEOUT = "turn-timeout"


@dataclass(eq=False)
class Turns:
    """Sends an eval's messages to its agent."""

    agent: Agent
    workspace: Workspace | None
    recorder: Recorder
    spending: Spending
    # Waits for that many seconds, off the attempt's clock and without its slot.
    back_off: Callable[[float], Awaitable[None]]
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    _retries: int = 0
    _try_began: float = 0.0

    async def take(self, send: Send, source: SourceLine) -> Turn:
        """Takes one turn, records it and prices it. The caller holds the lock. A turn that fails or is cut
        short keeps what it had reported."""
        recorder = self.recorder
        turns = recorder.evidence.turns
        index = len(turns)
        if self.workspace:
            await self.workspace.begin_turn(index)
        start = self._try_began = recorder.now()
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
            if reply.HasField("duration"):
                timed = seconds if 0 <= (seconds := reply.duration) < math.inf else None
                reply.ClearField("duration")
            turn.reply.CopyFrom(reply)
            if not reply.status:
                turn.reply.status = TURN_STATUS_COMPLETED
        except Fault as fault:
            if fault.code != TURN_TIMEOUT:
                recorder.fail(fault.error)
            raise
        finally:
            now = recorder.now()
            timing.duration = now - start
            turn.duration = now - self._try_began if timed is None else timed
            if recorder.phase == "agent.run":
                recorder.show(outer)
        if self.workspace:
            await self.workspace.end_turn()
        self.spending.end_turn(turn)
        return turn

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
                if send.timeout and not isinstance(self.agent, Recorded):
                    return await self._reply_in_time(send, turn)
                return await self.agent.reply(send, turn.index)
            except Fault as fault:
                failure = fault.error.failure_class
                if not self._may_retry(failure, turn):
                    if turn.retries:
                        tries = f" (after {len(turn.retries) + 1} tries)"
                        set_message(fault.error, message_of(fault.error) + tries)
                    raise
                wait = failure.retry_after if failure.HasField("retry_after") else backoff(len(turn.retries))
                reason = failure.reason or fault.error.message[:200] or fault.code
            turn.retries.append(reason)
            self._retries += 1
            self.recorder.note(f"{reason}: trying again in {wait:.1f} s")
            await self.back_off(wait)
            self._try_began = self.recorder.now()

    async def _reply_in_time(self, send: Send, turn: Turn) -> Reply:
        """One try, with the turn's whole timeout: waiting out a rate limit takes none of the agent's."""
        try:
            async with time_limit(send.timeout, self.recorder.clock) as limit:
                return await self.agent.reply(send, turn.index)
        except TimeoutError:
            if not limit.expired():
                raise
        if outage := self.spending.outage:
            # Its work so far would be graded, as if it had had its time.
            fault = Fault(outage.code, message_of(outage))
            fault.error.owner = OWNER_INFRASTRUCTURE
            raise fault
        message = N_("The agent was stopped after {seconds} s.").format(seconds=f"{send.timeout:g}")
        self.recorder.log(message)
        raise Fault(TURN_TIMEOUT, message)

    def _may_retry(self, failure: FailureClass, turn: Turn) -> bool:
        return (
            failure.retryable
            and not turn.HasField("reply")
            and failure.retry_after <= _LONGEST_WAIT
            and len(turn.retries) + 1 < TRIES_PER_TURN
            and self._retries < RETRIES_PER_ATTEMPT
        )
