"""One message to the agent, and all that it did in reply."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from proveout._sdk.checks import CheckBook
from proveout._sdk.events import Event, from_proto
from proveout._sdk.evidence_checks import EvidenceChecks
from proveout._sdk.matchers.matcher import is_command_result
from proveout._sdk.reply import BUCKETS, Status, Usage
from proveout_common.matching.findings import why_unfinished
from proveout_common.matching.texts import folded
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
        # Whether the eval has looked at what the agent said or did, and so may have made any value of it.
        self._was_read = False

    @property
    def message(self) -> str:
        """What was sent."""
        return self._turn.message

    @property
    def text(self) -> str:
        self._was_read = True
        return self._reply.text

    @cached_property
    def data(self) -> Any:
        """The agent's structured answer, as JSON values, or None."""
        self._was_read = True
        return json.loads(self._reply.data_json or "null")

    @cached_property
    def events(self) -> list[Event]:
        self._was_read = True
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
        own = [doubt for doubt, turn in zip(doubts, turns, strict=True) if turn._reply.text == value]
        doubts = own or doubts
    return next(filter(None, doubts), "")


def doubt_about_derived(turns: Sequence[Turn]) -> str:
    """Why a value that the eval worked out, such as a count or a label, may stand for an absence, or ""."""
    return next(filter(None, (why_unfinished(turn._turn) for turn in turns if turn._was_read)), "")


def is_derived(value: object, turns: Sequence[Turn]) -> bool:
    """False for a turn, its status or data, and a piece of its text: these are seen as they are."""
    if isinstance(value, str):
        return not any(value == turn.status or folded(value) in folded(turn._reply.text) for turn in turns)
    is_data = any(value is vars(turn).get("data") for turn in turns)
    return not (isinstance(value, Turn) or is_data)
