"""What a run gives each of its attempts to work with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from proveout_protos.model_pb2 import Diagnostic, Error
from proveout_protos.runner_pb2 import KeepSandbox, ProjectSettings
from proveout_runner.attempt.host import Host
from proveout_runner.broker.services import Broker
from proveout_runner.evidence.cost import PriceTable
from proveout_runner.evidence.masking import Masker, Sources
from proveout_runner.evidence.traces.router import TraceRouter
from proveout_runner.model.scheduling import Ticket
from proveout_runner.workers.pool import Workers

if TYPE_CHECKING:
    from proveout_protos.judge_pb2_grpc import JudgeAsyncStub

# An image's id, or why it cannot be had.
Image = str | Error


class RunCallbacks(Protocol):
    """The run, as far as an attempt may speak to it."""

    def show(self, ticket: Ticket, phase: str, note: str) -> None: ...

    def warn(self, warning: Diagnostic) -> None: ...

    def pause(self, ticket: Ticket) -> None:
        """The attempt backs off, and gives its slot up."""

    async def resume(self, ticket: Ticket) -> None:
        """Returns when it has a slot again."""


@dataclass(frozen=True, slots=True)
class RunContext:
    run: str
    settings: ProjectSettings
    keep_sandbox: KeepSandbox.ValueType
    workers: Workers
    broker: Broker
    judge: "JudgeAsyncStub"
    traces: TraceRouter
    masker: Masker
    prices: PriceTable
    # By experiment id, and function id or the name of a verifier's environment.
    images: Mapping[tuple[str, str], Image]
    sources: Sources
    host: Host
    environ: Mapping[str, str] = field(default_factory=dict)
    # How many sandboxes the run's providers are sure to have room for. 0 if one of them does not say.
    sandbox_capacity: int = 0
