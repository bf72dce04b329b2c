"""The part of an attempt's evidence that one query is about."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from proveout_common.matching.findings import Finding
from proveout_protos.model_pb2 import TURN_STATUS_UNSPECIFIED, Event, Evidence, Turn
from proveout_runner.checks.arguments import (
    Allowance,
)

# What a check expected, in words, and what it found.
Answer: TypeAlias = tuple[str, Finding]


@dataclass(frozen=True, slots=True)
class Scope:
    evidence: Evidence
    blobs: Mapping[str, bytes]
    # In order, and never empty.
    turns: list[Turn]
    allowance: Allowance

    def events(self) -> Iterator[Event]:
        for turn in self.turns:
            yield from turn.reply.events

    def missing_events(self) -> str:
        """Why the events are not a whole account, or "" if they are."""
        for turn in self.turns:
            if not has_ended(turn):
                return never_ended(turn)
            if not turn.reply.reports_events:
                return (
                    f"the agent did not report its tool calls and other events in turn {turn.index} "
                    "(a function agent does so with Reply(events=[...]))"
                )
        return ""


def has_ended(turn: Turn) -> bool:
    return turn.reply.status != TURN_STATUS_UNSPECIFIED


def never_ended(turn: Turn) -> str:
    return f"turn {turn.index} never ended"
