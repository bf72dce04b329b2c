"""What an agent gives back for one message."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from proveout._sdk.events import Event

Status = Literal["completed", "failed", "waiting"]

BUCKETS = ("input", "cache_read", "cache_write", "output", "reasoning")
_MOST_TOKENS = 2**53


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Tokens. None means unknown. The first four buckets do not overlap.

    Args:
        input: Input that was neither read from a cache nor written to one.
        reasoning: The part of `output` that was reasoning.
    """

    input: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    output: int | None = None
    reasoning: int | None = None

    def __post_init__(self) -> None:
        for bucket in BUCKETS:
            if (tokens := getattr(self, bucket)) is not None:
                object.__setattr__(self, bucket, _count(bucket, tokens))

    def __add__(self, other: "Usage") -> "Usage":
        if not isinstance(other, Usage):
            return NotImplemented
        pairs = {bucket: (getattr(self, bucket), getattr(other, bucket)) for bucket in BUCKETS}
        return Usage(
            **{name: (a or 0) + (b or 0) for name, (a, b) in pairs.items() if (a, b) != (None, None)}
        )


@dataclass
class Reply:
    """An agent's answer, with what it did and spent.

    Args:
        data: A structured answer: anything that can be written as JSON, or a dataclass or pydantic model.
        events: All that happened in the turn. With None, checks on tools are unavailable; [] means no tools.
        cost: In US dollars. With None, it is worked out from `usage` and the price table.
        status: By default "waiting" if an event is `input.requested`, and else "completed".
        model: The model that answered, where it is not the experiment's.
    """

    text: str = ""
    _: KW_ONLY
    data: Any = None
    events: "Sequence[Event | Mapping[str, Any]] | None" = None
    usage: Usage | None = None
    cost: float | None = None
    status: Status | None = None
    model: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise TypeError(
                f"A Reply's text is a str, not {type(self.text).__name__}. Pass other values as data=."
            )
        if self.status not in (None, "completed", "failed", "waiting"):
            raise ValueError(f'A Reply\'s status is "completed", "failed" or "waiting", not {self.status!r}.')
        if not isinstance(self.model, str | None):
            raise TypeError(f"A Reply's model is a str, not {type(self.model).__name__}.")
        if self.events is not None:
            if isinstance(self.events, str | Mapping) or not isinstance(self.events, Iterable):
                raise TypeError(f"events is a list of events, not {type(self.events).__name__}.")
            self.events = list(self.events)
        if not isinstance(self.usage, Usage | None):
            raise TypeError(f"usage is a proveout.Usage(input=, output=), not {type(self.usage).__name__}.")
        if self.cost is not None:
            self.cost = _dollars(self.cost)


def _count(bucket: str, tokens: Any) -> int:
    try:
        count = int(tokens) if isinstance(tokens, float) and tokens.is_integer() else operator.index(tokens)
    except TypeError:
        raise TypeError(f"Usage's {bucket} is a whole number of tokens, not {tokens!r:.80}.") from None
    if not 0 <= count <= _MOST_TOKENS:
        raise ValueError(f"Usage's {bucket} is from 0 to {_MOST_TOKENS:,} tokens, not {count}.")
    return count


def _dollars(cost: Any) -> float:
    if isinstance(cost, bool) or not hasattr(cost, "__float__"):
        raise TypeError(f"cost is a number of US dollars, not {cost!r:.80}.")
    if not 0 <= float(cost) < math.inf:
        raise ValueError(
            f"cost is a number of US dollars, 0 or more, not {cost!r}. Use None if it is unknown."
        )
    return float(cost)
