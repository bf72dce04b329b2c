"""An agent that is a function of the user's, run by the worker."""

from proveout_protos.model_pb2 import Reply
from proveout_protos.worker_pb2 import Send
from proveout_runner.attempt.agent import AgentContext


class FunctionAgent:
    """Passes each turn to the worker."""

    def __init__(self, context: AgentContext) -> None:
        self._code = context.code

    async def set_up(self) -> None:
        """Does nothing: the agent lives in the worker, and not in the sandbox."""

    async def reply(self, send: Send, turn: int) -> Reply:
        return await self._code.run_agent(send, turn)
