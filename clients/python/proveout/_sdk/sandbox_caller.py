"""Who asks something of a sandbox, and from which line."""

from typing import TYPE_CHECKING, NamedTuple

from proveout_protos.model_pb2 import SourceLine
from proveout_protos.worker_pb2 import Answer, WorkerMessage

if TYPE_CHECKING:
    from proveout._worker.attempt import LiveAttempt


class Caller(NamedTuple):
    attempt: "LiveAttempt"
    source: SourceLine
    by_agent: bool = False
    # 0 for the agent's sandbox.
    verifier: int = 0

    async def request(self, message: WorkerMessage) -> Answer:
        message.source.CopyFrom(self.source)
        message.by_agent, message.verifier = self.by_agent, self.verifier
        if self.by_agent and (call := self.attempt.current_call()):
            return await call.stopwatch.without_the_wire(self.attempt.request(message))
        return await self.attempt.request(message)
