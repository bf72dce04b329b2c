"""One message to the agent, and all that it did in reply."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from proveout._matchers.matcher import is_command_result
from proveout._sdk.checks import CheckBook
from proveout._sdk.events import Event, from_proto
from proveout._sdk.evidence_checks import EvidenceChecks
from proveout._sdk.reply import BUCKETS, Status, Usage
from proveout_common.matching.unfinished import why_unfinished
from proveout_protos import model_pb2

_STATUSES: dict[int, Status] = {
    model_pb2.TURN_STATUS_COMPLETED: "completed",
    model_pb2.TURN_STATUS_WAITING: "waiting",
}


class Turn(EvidenceChecks):
    """What `send` returns. Its checks look at this turn alone."""

    def __init__(self, turn: model_pb2.Turn, book: CheckBook) -> None:
        self._turn = turn
        self._reply = turn.reply
        self._book = book
        self._scope = {"turn": turn.index}

    @property
    def message(self) -> str:
        """What was sent."""
        return self._turn.message

    @property
    def text(self) -> str:
        return self._reply.text

    @cached_property
    def data(self) -> Any:
        """The agent's structured answer, as JSON values, or None."""
        return json.loads(self._reply.data_json or "null")

    @cached_property
    def events(self) -> list[Event]:
        return [from_proto(event) for event in self._reply.events]

    @cached_property
    def usage(self) -> Usage:
        """A bucket that the agent did not report is None."""
        usage = self._reply.usage
        return Usage(**{bucket: getattr(usage, bucket) for bucket in BUCKETS if usage.HasField(bucket)})  # type: ignore[arg-type]

    @property
    def cost(self) -> float | None:
        """In US dollars, or None if unknown."""
        self._book.saw_cost = True
        return self._reply.cost if self._reply.HasField("cost") else None

    @property
    def status(self) -> Status:
        """ "completed", "failed" if the agent says so or was cut off, or "waiting" if it wants input."""
        return _STATUSES.get(self._reply.status, "failed")

    @property
    def duration(self) -> float:
        return self._turn.duration

    def __repr__(self) -> str:
        return f"Turn(status={self.status!r}, text={self.text!r})"


def doubt_about(value: object, turns: Sequence[Turn]) -> str:
    """Why a value may lack something that the agent would have said, or "".

    Where a value came from cannot be seen, so any may be an unfinished turn's, unless it is plainly not.
    """
    if isinstance(value, Turn):
        return why_unfinished(value._turn)
    doubts = [why_unfinished(turn._turn) for turn in turns]
    if not any(doubts) or is_command_result(value):
        return ""
    if isinstance(value, str) and value:
        doubts = [doubt for doubt, turn in zip(doubts, turns, strict=True) if turn.text == value] or doubts
    return next(filter(None, doubts), "")
