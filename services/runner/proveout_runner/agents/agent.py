"""What the runner needs of an agent."""

from typing import NamedTuple, Protocol

from proveout_protos.model_pb2 import Reply
from proveout_protos.worker_pb2 import ExperimentSpec, Send
from proveout_runner.attempt.user_code import UserCode
from proveout_runner.attempt.workspace import Workspace
from proveout_runner.schedule.messages import Ticket


class Agent(Protocol):
    """One attempt's agent. It fails by raising a Fault."""

    async def set_up(self) -> None:
        """Once for each sandbox, before the eval runs."""

    async def reply(self, send: Send, turn: int) -> Reply: ...


class Posting(NamedTuple):
    """Where and for whom an agent works."""

    ticket: Ticket
    experiment: ExperimentSpec
    code: UserCode
    workspace: Workspace | None
