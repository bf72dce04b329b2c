"""The turns that one check is about, and how to count and order what is in them.

The record may be incomplete, so an answer stands only if no missing part could change it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from proveout_common.matching.findings import Finding, failed, passed, unavailable
from proveout_common.matching.previews import counted
from proveout_protos.model_pb2 import TURN_STATUS_UNSPECIFIED, Event, Evidence, Turn
from proveout_runner.checks.arguments import Allowance

_Item = TypeVar("_Item")
_Step = TypeVar("_Step")

_LISTED = 6
REMEDY = "(a function agent can report what it did with Reply(events=[...]))"

# What a check expected, in words, and what it found.
Answer: TypeAlias = tuple[str, Finding]


@dataclass(frozen=True, slots=True)
class Scope:
    """An attempt's evidence, the turns of it that a check looks at, and the check's time for patterns."""

    evidence: Evidence
    blobs: Mapping[str, bytes]
    # In order, and never empty.
    turns: list[Turn]
    allowance: Allowance

    def events(self) -> Iterator[Event]:
        for turn in self.turns:
            yield from turn.reply.events

    def missing_events(self, *, only_calls: bool = False) -> str:
        """Why the events are not a whole account, or "" if they are. Requests can be one of calls alone."""
        for turn in self.turns:
            if not has_ended(turn):
                return never_ended(turn)
            if turn.reply.HasField("observed"):
                if doubt := turn.reply.observed.doubt if only_calls else "those do not show all events":
                    return f"turn {turn.index} is known only by its model requests, and {doubt} {REMEDY}"
            elif "events" in turn.reply.from_spans:
                return f"turn {turn.index} is known only by its spans, and some may be missing"
            elif not turn.reply.reports_events:
                return (
                    f"the agent did not report its tool calls and other events in turn {turn.index} "
                    "(a function agent does so with Reply(events=[...]))"
                )
        return ""


def has_ended(turn: Turn) -> bool:
    return turn.reply.status != TURN_STATUS_UNSPECIFIED


def never_ended(turn: Turn) -> str:
    return f"turn {turn.index} never ended"


def count_between(
    fits: Iterable[bool | None], least: int, most: int | None, *, seen: str, missing: str, doubt: str = ""
) -> Finding:
    """Whether the number of items that fit is in a range.

    None stands for an item that may fit, for the reason `doubt`. `missing` says why there may be more items.
    """
    answers = list(fits)
    certain = answers.count(True)
    possible = certain + answers.count(None)
    if (most is not None and certain > most) or (not missing and possible < least):
        return failed(seen)
    if certain >= least and (most is None or (not missing and possible <= most)):
        return passed(seen)
    return unavailable(missing or doubt)


def in_order(
    items: Iterable[_Item],
    steps: Sequence[_Step],
    fits: Callable[[_Item, _Step], bool],
    *,
    seen: str,
    missing: str,
) -> Finding:
    """Whether an item fits each step, in order. `missing` says why there may be more items."""
    remaining = iter(items)
    for position, step in enumerate(steps):
        if not any(fits(item, step) for item in remaining):
            place = f" after {steps[position - 1]}" if position else ""
            return unavailable(missing) if missing else failed(f"no {step}{place} in {seen}")
    return passed(seen)


def listing(
    items: Sequence[_Item], noun: str, describe: Callable[[_Item], str] = str, most: int = _LISTED
) -> str:
    """Such as "3 calls: a, b, c", with no more than `most` written out."""
    if not items:
        return f"no {noun}s"
    more = f", and {len(items) - most:,} more" if len(items) > most else ""
    return f"{counted(len(items), noun)}: {', '.join(map(describe, items[:most]))}{more}"


def how_many(count: int | None, noun: str) -> str:
    if count is None:
        return f"at least 1 {noun}"
    return f"exactly {counted(count, noun)}" if count else f"no {noun}"
