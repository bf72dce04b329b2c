"""`Experiment`, one configuration under test, and the types of its arguments."""

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self

from proveout._project import arguments
from proveout._project.arguments import DeclarationError, optional
from proveout._sdk.agent import AgentBody, BuiltinAgent, Classifier, FunctionAgent
from proveout._sdk.agent import agent as function_agent
from proveout_common.text.i18n import N_

_MOST_TOKENS = 10**12


@dataclass(frozen=True, eq=False)
class SandboxChoice:
    """Where an experiment's commands run. `proveout.sandboxes` makes these."""

    provider: str
    settings: Mapping[str, Any] = field(repr=False)
    # Each is whole: the base settings with its own laid over them.
    environments: Mapping[str, Mapping[str, Any]] = field(repr=False)


class Reporter(Protocol):
    """Hears of a run as it goes. Define any of the methods, async or plain; subclassing is optional.

    Calls never overlap. One that raises becomes the warning `reporter-failed`, and stops nothing.
    """

    def on_start(self, run_id: str) -> Awaitable[None] | None:
        """The run has started."""
        return None

    def on_attempt(self, attempt: dict[str, Any]) -> Awaitable[None] | None:
        """An attempt, new or reused, has its verdict. The object is the `attempt` line of `--json`."""
        return None

    def on_result(self, result: dict[str, Any]) -> Awaitable[None] | None:
        """The run has ended. The object is the `result` line of `--json`."""
        return None


class EvalId(str):
    """What an `evals` predicate is given: the eval's id, which also knows the eval's tags."""

    tags: tuple[str, ...]

    def __new__(cls, text: str, tags: tuple[str, ...] = ()) -> Self:
        self = super().__new__(cls, text)
        self.tags = tags
        return self

    @property
    def id(self) -> str:
        return str(self)


@dataclass(frozen=True, eq=False, init=False)
class Experiment:
    """One configuration under test. `dataclasses.replace` makes a variant of it.

    Args:
        agent: A function, with or without `@agent`, or an agent from `proveout.agents`.
        model: Passed to the agent, and used to price its tokens.
        flags: JSON values for the agent and the evals to read.
        sandbox: From `proveout.sandboxes`. By default there is none.
        runs: Attempts of each eval. By default, 1.
        evals: Ids or prefixes of the evals to take, or a predicate on an eval's id. By default, all.
        timeout: Seconds for one attempt.
        budget: US dollars. Once a run has spent them on this experiment, no more of its attempts start.
        attempt_budget: US dollars. An attempt that has spent them is stopped, also in mid-turn.
        max_requests: The model requests that an attempt's agent may make. At the next one its turn ends,
            with no error, and its work so far is graded.
        max_tokens: The same, once its requests have used this many tokens.
        early_exit: Whether an eval's first pass ends its other attempts.
        strict: Whether soft checks are gates too.
        max_concurrency: The most attempts at once, over all runs that share the store. "auto" runs more
            while that helps, even with a sandbox or a server of your own.
        setup: Runs once, before the first attempt starts.
        teardown: Runs once, after the last attempt.
        classify_failure: Says whether an error may be retried, and how much it halts.
        reporters: Reporters that hear of this experiment's attempts.
        description: A line for listings.
    """

    agent: FunctionAgent | BuiltinAgent
    model: str | None
    flags: Mapping[str, Any]
    sandbox: SandboxChoice | None
    runs: int | None
    evals: tuple[str, ...] | Callable[[EvalId], object] | None
    timeout: float | None
    budget: float | None
    attempt_budget: float | None
    max_requests: int | None
    max_tokens: int | None
    early_exit: bool
    strict: bool
    max_concurrency: int | Literal["auto"] | None
    setup: Callable[..., Any] | None
    teardown: Callable[..., Any] | None
    classify_failure: Callable[..., Any] | None
    reporters: tuple[object, ...]
    description: str

    @arguments.spellchecked("Experiment")
    def __init__(
        self,
        agent: "FunctionAgent | BuiltinAgent | AgentBody",
        *,
        model: str | None = None,
        flags: Mapping[str, Any] | None = None,
        sandbox: SandboxChoice | None = None,
        runs: int | None = None,
        evals: Iterable[str] | Callable[[EvalId], object] | None = None,
        timeout: float | None = None,
        budget: float | None = None,
        attempt_budget: float | None = None,
        max_requests: int | None = None,
        max_tokens: int | None = None,
        early_exit: bool = False,
        strict: bool = False,
        max_concurrency: int | Literal["auto"] | None = None,
        setup: Callable[..., object] | None = None,
        teardown: Callable[..., object] | None = None,
        classify_failure: "Classifier | None" = None,
        reporters: Sequence[object] = (),
        description: str = "",
    ) -> None:
        vars(self).update(
            agent=_agent(agent),
            model=optional(arguments.text, "model", model),
            flags=optional(_flags, "flags", flags) or {},
            sandbox=optional(_sandbox, "sandbox", sandbox),
            runs=optional(arguments.count, "runs", runs),
            evals=optional(_evals, "evals", evals),
            timeout=optional(arguments.positive, "timeout", timeout),
            budget=optional(arguments.amount, "budget", budget),
            attempt_budget=optional(arguments.positive, "attempt_budget", attempt_budget),
            max_requests=optional(arguments.count, "max_requests", max_requests),
            max_tokens=optional(_tokens, "max_tokens", max_tokens),
            early_exit=arguments.boolean("early_exit", early_exit),
            strict=arguments.boolean("strict", strict),
            max_concurrency=optional(arguments.concurrency, "max_concurrency", max_concurrency),
            setup=optional(arguments.function, "setup", setup),
            teardown=optional(arguments.function, "teardown", teardown),
            classify_failure=optional(arguments.function, "classify_failure", classify_failure),
            reporters=arguments.reporters("reporters", reporters),
            description=optional(arguments.text, "description", description or None) or "",
        )


def _agent(value: Any) -> FunctionAgent | BuiltinAgent:
    if isinstance(value, FunctionAgent | BuiltinAgent):
        return value
    if getattr(value, "__module__", "") == "proveout.agents":
        message = N_("A built-in agent has to be called: agent={name}(...).")
        raise DeclarationError(message.format(name=value.__name__), "agent")
    if not callable(value):
        raise arguments.wrong("agent", N_("a function or an agent from proveout.agents"), value)
    return function_agent(value)


def _sandbox(name: str, value: Any) -> SandboxChoice:
    if getattr(value, "__module__", "") == "proveout.sandboxes":
        message = N_("A sandbox provider has to be called: sandbox={name}(...).")
        raise DeclarationError(message.format(name=value.__name__), name)
    if not isinstance(value, SandboxChoice):
        raise arguments.wrong(name, "from proveout.sandboxes, such as local()", value)
    return value


def _tokens(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= _MOST_TOKENS:
        raise arguments.wrong(
            name, N_("a whole number from 1 to {most}").format(most=f"{_MOST_TOKENS:,}"), value
        )
    return value


def _flags(name: str, value: object) -> dict[str, Any]:
    """Checks that flags are JSON. They count for reuse by their JSON, so no other value would be noticed."""
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise arguments.wrong(name, "a mapping with strings as keys", value)
    for key, item in value.items():
        try:
            json.dumps(item, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise DeclarationError(f"flags[{key!r}] must be a JSON value: {error}.", name) from None
    return dict(value)


def _evals(name: str, value: object) -> tuple[str, ...] | Callable[[EvalId], object]:
    if callable(value):
        return value
    if not (prefixes := arguments.texts(name, value)):
        message = N_("evals is empty, so nothing would run. Leave it out to take every eval.")
        raise DeclarationError(message, name)
    return prefixes
