"""The protocol that every kind of agent implements, and what an attempt gives its agent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, Reply
from proveout_protos.worker_pb2 import ExperimentSpec, Send
from proveout_runner.attempt.deadline import Step
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.attempt.user_code import UserCode
from proveout_runner.attempt.workspace import Workspace
from proveout_runner.broker.sandbox import Gateway
from proveout_runner.evidence.cost import PriceTable
from proveout_runner.evidence.traces.router import AttemptTraces
from proveout_runner.model.agent_spec import kind_of
from proveout_runner.model.scheduling import Ticket
from proveout_runner.model_requests.path import Requests


class Agent(Protocol):
    """One attempt's agent. It fails by raising a Fault."""

    async def set_up(self) -> None:
        """Prepares the sandbox, once, before the eval runs. Not called without a sandbox."""

    async def reply(self, send: Send, turn: int) -> Reply:
        """Takes one turn. `turn` counts from 0, and is the same for a retry."""


class Recorded:
    """Marks an agent that plays stored turns. A turn's limit goes by the time that it took then."""


@dataclass(slots=True)
class AgentContext:
    """What an agent is made from: its experiment, and the parts of its attempt that it may use."""

    ticket: Ticket
    experiment: ExperimentSpec
    code: UserCode
    workspace: Workspace | None
    # For progress (`note`), the log and warnings.
    recorder: Recorder
    traces: AttemptTraces
    prices: PriceTable
    # The runner's variables, with the project's .env.
    environ: Mapping[str, str]
    # Keeps what the running turn has done and spent, in case it never ends. A turn that has
    # reported anything has begun, and is not retried.
    report: Callable[[Reply], None]
    # Adds a step to the attempt's teardown, under a name such as "Closing the agent's connection".
    on_teardown: Callable[[str, Step], None]
    # Every model request of the agent's begins and ends here.
    requests: Requests = field(default_factory=Requests)
    # Moves the attempt's clock on, for a turn that takes less time than the one that it stands for.
    pass_time: Callable[[float], None] = lambda seconds: None
    # What the agent says that its version is, by the end of its set-up.
    agent_version: str = ""

    def need_workspace(self) -> Workspace:
        """The workspace, for an agent that cannot do without a sandbox."""
        if self.workspace is None:
            kind = kind_of(self.experiment.agent)
            message = N_(
                "{agent}(...) runs in a sandbox, and the experiment has none. Add sandbox=local()."
            ).format(agent=kind)
            raise Fault("no-sandbox", message, scope=FAILURE_SCOPE_EXPERIMENT)
        return self.workspace

    def variables(self, own: Mapping[str, str], gateway: Gateway | None) -> dict[str, str]:
        """The environment of a user's program that is the agent. `own` is what its options set."""
        ours = {
            "PROVEOUT_MODEL": self.experiment.model,
            "PROVEOUT_FLAGS": self.experiment.flags_json or "{}",
            "PROVEOUT_EVAL": self.ticket.eval.replace("\0", "\ufffd"),
            "PROVEOUT_ATTEMPT": str(self.ticket.number),
        }
        return ours | (gateway.env if gateway else {}) | dict(own)

    async def classified(self, fault: Fault) -> Fault:
        """Lets the experiment's classifier overrule the class that the agent gave a failure."""
        if self.experiment.has_classifier:
            await self.code.classify(fault.error)
        return fault
