"""What a script is made of."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, astuple, dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from proveout.testing._requests import ModelRequest


@dataclass(frozen=True, kw_only=True)
class Tokens:
    """The usage of an answer. The first four do not overlap, and `reasoning` is a part of `output`."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0

    def __post_init__(self) -> None:
        if not all(type(count) is int and count >= 0 for count in astuple(self)):
            raise ValueError(f"Tokens are counted in whole numbers from 0, unlike in {self}.")
        if self.reasoning > self.output:
            raise ValueError(f"`reasoning` is a part of `output`, so it cannot be more, as in {self}.")

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(**{name: count + getattr(other, name) for name, count in vars(self).items()})


@dataclass(frozen=True)
class ToolCall:
    """A call of one of the agent's tools. Without an `id`, it gets a new one each time it is served.

    Text as `arguments` is sent as it is: to a custom tool in Responses, such as Codex's apply_patch.
    """

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    _: KW_ONLY
    id: str = ""
    # Only Responses has these. Codex puts an MCP server's tools in "mcp__" and the server's name.
    namespace: str = ""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name and isinstance(self.id, str)):
            raise TypeError(
                f"A ToolCall's name and id are text, and the name is not empty, unlike in {self}."
            )
        if not isinstance(self.arguments, Mapping | str):
            raise TypeError(f"A ToolCall's arguments are a mapping or text, not {self.arguments!r}.")
        arguments_text(self)


@dataclass(frozen=True)
class Say:
    """An answer of the model, which begins after `delay` seconds.

    With `drop`, the connection breaks midway, before any tool call is whole.
    """

    text: str = ""
    _: KW_ONLY
    tool_calls: Sequence[ToolCall] = ()
    thinking: str = ""
    usage: Tokens = Tokens(input=100, output=20)
    delay: float = 0.0
    drop: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.text, str) and isinstance(self.thinking, str)):
            raise TypeError("The text and the thinking of Say must be text. Calls go in tool_calls=[...].")
        calls = self.tool_calls
        if not (isinstance(calls, Sequence) and all(isinstance(call, ToolCall) for call in calls)):
            raise TypeError(f"The tool_calls of Say must be a list of ToolCall, not {calls!r}.")
        if not isinstance(self.usage, Tokens):
            raise TypeError(f"The usage of Say must be Tokens(...), not {self.usage!r}.")
        _check_delay(self.delay)


@dataclass(frozen=True)
class HttpError:
    """A refusal, as the API that was called words one. It is served `times` in a row, or always if None."""

    status: int
    message: str = ""
    _: KW_ONLY
    code: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    times: int | None = 1
    delay: float = 0.0

    def __post_init__(self) -> None:
        if type(self.status) is not int or not 300 <= self.status <= 599:
            raise ValueError(f"An HttpError's status is from 300 to 599, not {self.status!r}.")
        if self.times is not None and (type(self.times) is not int or self.times < 1):
            raise ValueError(f"An HttpError's times is a whole number from 1, or None, not {self.times!r}.")
        if not isinstance(self.headers, Mapping):
            raise TypeError(f"An HttpError's headers are a mapping, not {self.headers!r}.")
        _check_delay(self.delay)


Step: TypeAlias = str | Say | HttpError | Callable[["ModelRequest"], str | Say | HttpError]


def arguments_text(call: ToolCall) -> str:
    return call.arguments if isinstance(call.arguments, str) else json.dumps(dict(call.arguments))


def _check_delay(delay: float) -> None:
    if not (isinstance(delay, int | float) and 0 <= delay < math.inf):
        raise ValueError(f"A delay is a number of seconds from 0, not {delay!r}.")
