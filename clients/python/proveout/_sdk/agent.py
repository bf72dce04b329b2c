"""The `@agent` decorator, and what a built-in agent is to the SDK."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from proveout._project import arguments
from proveout._project.arguments import DeclarationError

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from proveout._sdk.agent_context import AgentContext
    from proveout._sdk.errors import FailureClass
    from proveout._sdk.reply import Reply

AgentBody: TypeAlias = "Callable[[str, AgentContext], str | Reply | Awaitable[str | Reply]]"
Classifier: TypeAlias = "Callable[[Any], FailureClass | None]"


@dataclass(frozen=True, eq=False)
class FunctionAgent:
    """An agent that is a function of the user's. Calling it calls the function."""

    function: Callable[..., Any]
    name: str
    version: str = ""
    classify_failure: Callable[..., Any] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


@dataclass(frozen=True, eq=False)
class BuiltinAgent:
    """An agent that the runner drives. `proveout.agents` makes these."""

    # The field of AgentSpec that takes `options`.
    kind: str
    name: str
    options: "Message" = field(repr=False)
    needs_sandbox: bool
    version: str = ""
    # For a coding agent. Paths are the host's, and may be relative to the project's root.
    binary: str = ""
    skills: Mapping[str, str] = field(default_factory=dict)
    allow_unisolated: bool = False


@overload
def agent(function: AgentBody, /) -> FunctionAgent: ...


@overload
def agent(
    *, name: str | None = None, version: str | None = None, classify_failure: "Classifier | None" = None
) -> Callable[[AgentBody], FunctionAgent]: ...


@arguments.spellchecked("@agent")
def agent(
    function: "AgentBody | None" = None,
    /,
    *,
    name: str | None = None,
    version: str | None = None,
    classify_failure: "Classifier | None" = None,
) -> FunctionAgent | Callable[[AgentBody], FunctionAgent]:
    """Makes a function of `message` and `ctx`, async or plain, an agent.

    Args:
        name: What reports call it. By default, the function's name.
        version: Change it after a change that proveout cannot see, so that old results are not reused.
        classify_failure: Says whether an error may be retried, and how much it halts.
    """
    arguments.optional(arguments.text, "name", name)
    arguments.optional(arguments.text, "version", version)
    arguments.optional(arguments.function, "classify_failure", classify_failure)

    def decorate(body: AgentBody) -> FunctionAgent:
        if not callable(body):
            raise DeclarationError('@agent takes its settings by name, as in @agent(name="mine").')
        inner = body if isinstance(body, FunctionAgent) else FunctionAgent(body, name_of(body))
        return FunctionAgent(
            inner.function,
            name or inner.name,
            version or inner.version,
            classify_failure or inner.classify_failure,
        )

    return decorate if function is None else decorate(function)


def name_of(function: object) -> str:
    """A name for any callable: a function, a partial or an object."""
    named = getattr(function, "func", function)
    return str(getattr(named, "__name__", type(named).__name__)).strip("<>")
