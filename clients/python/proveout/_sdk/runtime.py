"""The `Runtime`: all that `t`, `ctx` and the sandbox need from whoever runs an attempt.

The worker implements it, in `_worker/running/attempt.py`. The SDK knows nothing else of the worker.
"""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

from proveout._sdk.errors import AttemptError
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Event, Reply, SourceLine
from proveout_protos.worker_pb2 import Answer, AttemptStart, WorkerMessage

_T = TypeVar("_T")


class Runtime(Protocol):
    """One running attempt. Any thread may use it, but `request` is awaited only inside an `operation`."""

    # Which experiment, function and case it is, and its number.
    start: AttemptStart
    # The project's root, where the user's relative paths start.
    root: Path
    model: str | None
    has_sandbox: bool
    state: "AttemptState"

    @property
    def eval_id(self) -> str: ...

    @property
    def declared_at(self) -> SourceLine:
        """The statement that declared the eval."""

    @property
    def flags(self) -> dict[str, Any]:
        """A copy of the experiment's flags: the same one each time, and no other attempt's."""

    def operation(
        self,
        name: str,
        begin: Callable[..., Coroutine[Any, Any, _T]],
        *arguments: object,
        must_finish: bool = False,
    ) -> Coroutine[Any, Any, _T]:
        """Gives the user's code `begin(source, *arguments)` to await, where `source` is the user's line.

        It runs on the attempt's loop, whichever loop awaits it. In a thread with no loop, this blocks and
        returns the value itself. If it is never awaited, or `must_finish` and is left running, the attempt
        ends in the error `not-awaited`, which calls it `name`.
        """

    async def request(self, message: WorkerMessage) -> Answer:
        """Asks the runner, and returns its answer or raises its error. Cancelling this withdraws the request.

        A command's answer always has an exit code. Once the attempt has ended, it raises `attempt-ended`.
        """

    def notify(self, message: WorkerMessage) -> None:
        """Tells the runner, in order with all else, without waiting. Dropped once the attempt has ended."""

    def report(self, so_far: Reply) -> None:
        """Tells the runner what the turn has done so far, which it keeps even if the turn never ends."""

    def log(self, line: str) -> None:
        """Adds to the attempt's log, which drops lines from its middle when it grows too long."""

    def progress(self, line: str) -> None:
        """Says what the agent is doing. A flood is thinned, but its last lines arrive."""

    def count_upload(self, path: Path) -> None:
        """Makes a change to this file or folder end the attempt's reuse."""

    def expect_traces(self) -> None:
        """Makes the runner wait for the attempt's spans before it grades."""

    def otlp_endpoint(self) -> str:
        """The URL of a loopback port that takes the attempt's spans. Implies `expect_traces`."""

    def stop_eval(self, *, skipped: str | None = None) -> NoReturn:
        """Ends the user's function by raising. The stop holds even if their code catches it."""

    def refuse_if_stopped(self) -> None:
        """Raises the stop again if the user's code has caught one, so that no further turn is paid for."""


class AttemptFacts:
    """What both `t` and `ctx` say about their attempt."""

    _runtime: Runtime

    @property
    def eval_id(self) -> str:
        return self._runtime.eval_id

    @property
    def attempt(self) -> int:
        """The attempt's number, from 0."""
        return self._runtime.start.number

    @property
    def model(self) -> str | None:
        return self._runtime.model

    @property
    def flags(self) -> dict[str, Any]:
        """This attempt's own copy of the experiment's flags."""
        return self._runtime.flags


class Caller(NamedTuple):
    """Who asks something of a sandbox, of which sandbox, and from which line."""

    runtime: Runtime
    source: SourceLine
    by_agent: bool = False
    # 0 for the agent's sandbox.
    verifier: int = 0

    async def request(self, message: WorkerMessage) -> Answer:
        message.source.CopyFrom(self.source)
        message.by_agent, message.verifier = self.by_agent, self.verifier
        return await self.runtime.request(message)


class _Step(NamedTuple):
    # Gives None, or a command's result.
    act: Callable[[Caller], Awaitable[object]]
    source: SourceLine
    # The eval or its setup took it, and not the sandbox's setup.
    by_eval: bool
    succeeded: bool


class SetUp:
    """What was done to the agent's sandbox before its first turn, so that a verifier can start the same.

    The calls are repeated and not the hooks that made them, whose effects on the host must happen once.
    """

    def __init__(self) -> None:
        # Set when the first message goes to the agent.
        self.is_over = False
        self.steps: list[_Step] = []

    async def take(self, act: Callable[[Caller], Awaitable[_T]], caller: Caller, *, by_eval: bool) -> _T:
        """Does something to a sandbox, and keeps it if it is a part of the set-up."""
        result = await act(caller)
        if not (self.is_over or caller.verifier):
            self.steps.append(_Step(act, caller.source, by_eval, bool(result)))
        return result

    async def repeat(self, runtime: Runtime, verifier: int, *, with_evals: bool) -> None:
        """Sets a verifier up. Without `with_evals`, only the sandbox's own setup is repeated."""
        for step in [step for step in self.steps if with_evals or not step.by_eval]:
            result = await step.act(Caller(runtime, step.source, verifier=verifier))
            if step.succeeded and not result:
                message = N_(
                    "The command at {file}:{line} succeeded in the agent's sandbox and failed in the "
                    "verifier, so the two are not set up alike."
                )
                text = message.format(file=step.source.file, line=step.source.line)
                raise AttemptError("verifier-setup-failed", text)


@dataclass(slots=True)
class AttemptState:
    """What the SDK's objects share for one attempt. The runtime only holds it."""

    set_up: SetUp = field(default_factory=SetUp)
    # How many verifiers have been opened.
    verifiers: int = 0
    # By session: its `ctx.state`, and its events as its last Reply gave them.
    sessions: dict[int, dict[str, Any]] = field(default_factory=dict)
    reported: dict[int, list[Event]] = field(default_factory=dict)
    # What a function agent has reported of the turn that it is taking. None between turns.
    reply_so_far: Reply | None = None

    def new_verifier(self) -> int:
        self.verifiers += 1
        return self.verifiers

    def forget(self) -> None:
        """Drops what may refer back to the attempt, so that it is freed without waiting for a collection."""
        self.sessions.clear()
        self.set_up.steps.clear()
