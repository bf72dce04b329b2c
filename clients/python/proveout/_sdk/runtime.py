"""Who asks something of a sandbox, and from which line."""

from typing import TYPE_CHECKING, NamedTuple

from proveout_protos.model_pb2 import SourceLine
from proveout_protos.worker_pb2 import Answer, WorkerMessage

if TYPE_CHECKING:
    from proveout._worker.running.attempt import LiveAttempt

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from proveout._sdk.errors import AttemptError
from proveout_common.text.i18n import N_

if TYPE_CHECKING:
    from proveout._worker.running.attempt import LiveAttempt


_T = TypeVar("_T")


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


class _Step(NamedTuple):
    # Gives None, or a command's result.
    act: Callable[[Caller], Awaitable[object]]
    source: SourceLine
    # The eval or its setup took it, and not the sandbox's setup.
    by_eval: bool
    succeeded: bool


class SetUp:
    """The calls are repeated and not the hooks that made them, whose effects on the host must happen once."""

    def __init__(self) -> None:
        # Set when the first message goes to the agent.
        self.is_over = False
        self._steps: list[_Step] = []

    async def take(self, act: Callable[[Caller], Awaitable[_T]], caller: Caller, *, by_eval: bool) -> _T:
        result = await act(caller)
        if not (self.is_over or caller.verifier):
            self._steps.append(_Step(act, caller.source, by_eval, bool(result)))
        return result

    async def repeat(self, attempt: "LiveAttempt", verifier: int, *, with_evals: bool) -> None:
        for step in [step for step in self._steps if with_evals or not step.by_eval]:
            result = await step.act(Caller(attempt, step.source, verifier=verifier))
            if step.succeeded and not result:
                message = N_(
                    "The command at {file}:{line} succeeded in the agent's sandbox and failed in the "
                    "verifier, so the two are not set up alike."
                )
                text = message.format(file=step.source.file, line=step.source.line)
                raise AttemptError("verifier-setup-failed", text)

    def forget(self) -> None:
        self._steps.clear()
