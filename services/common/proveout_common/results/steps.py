"""Joins each call of a tool or a subagent to its result, for every reader of an attempt's turns.

A result with an id answers the earliest open call that has that id. One without answers the earliest open
call of its name or, if it has no name either, the earliest that has no id. Ids are unique within a turn only,
so the turn's own calls come first. Then come those of earlier turns, for as long as their session has waited
for input. A call that was read from a model request stays open for good: its result is sent only with the
next request, which may be in a later turn.
"""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from proveout_protos import views_pb2 as views
from proveout_protos.model_pb2 import TURN_STATUS_WAITING, Event, Evidence, Turn

_CALL_OF = {"action.result": "action.called", "subagent.completed": "subagent.called"}


@dataclass(eq=False, slots=True)
class Step:
    """An event, with its result if it is a call, or with its call if it is a result."""

    event: Event
    result: Event | None = None
    call: "Step | None" = field(default=None, repr=False)
    # A call with no result, in a turn that still waits for input.
    is_pending: bool = False
    # It was read from model requests, and not reported by the agent.
    is_observed: bool = False
    # Its model made the tool up, or had it taken away: the turn's requests declared only others.
    is_undeclared: bool = False
    # It was read from spans that do not show it to have run.
    may_not_have_run: bool = False

    @property
    def is_unconfirmed(self) -> bool:
        """Whether it is a call that a model asked for, and that nothing shows to have been made."""
        if not (self.is_observed and self.is_call):
            return self.may_not_have_run
        # Only a vendor's own tool is known to have completed, and its calls may go by another name.
        is_in_doubt = self.is_undeclared and self.status != "completed"
        return self.result is None or self.status == "rejected" or is_in_doubt

    @property
    def is_call(self) -> bool:
        return self.event.type in _CALL_OF.values()

    @property
    def is_result(self) -> bool:
        return self.event.type in _CALL_OF

    @property
    def status(self) -> str:
        """How a call ended, by its result or else by its own word. Empty if nothing was reported."""
        return self.event.status if self.result is None else self.result.status or "completed"


def steps_of(turns: Iterable[Turn]) -> list[list[Step]]:
    """For each turn, a step for each of its events. A result that has found its call has a `call`."""
    joined: list[list[Step]] = []
    earlier: defaultdict[int, _OpenCalls] = defaultdict(_OpenCalls)
    pending: dict[int, list[Step]] = {}
    observed = _OpenCalls()
    for turn in turns:
        is_observed = turn.reply.HasField("observed")
        steps = [Step(event, is_observed=is_observed) for event in turn.reply.events]
        declared = set(turn.reply.observed.tools)
        unconfirmed = set(turn.reply.unconfirmed_calls)
        own = observed if is_observed else _OpenCalls()
        for step in steps:
            if step.is_call:
                step.is_undeclared = bool(declared) and step.event.name not in declared
                step.may_not_have_run = step.event.call_id in unconfirmed
                own.add(step)
            elif step.is_result and (call := own.find(step.event) or earlier[turn.session].find(step.event)):
                step.call, call.result = call, step.event
        pending[turn.session] = []
        if turn.reply.status == TURN_STATUS_WAITING:
            pending[turn.session] = [step for step in steps if step.is_call and not step.status]
            for step in pending[turn.session]:
                earlier[turn.session].add(step)
        else:
            earlier.pop(turn.session, None)
        joined.append(steps)
    for calls in pending.values():
        for step in calls:
            step.is_pending = True
    return joined


def events_of(card: views.Card, evidence: Evidence) -> tuple[Event, Event]:
    """The event that a card of the transcript points at, and its result. Either is empty if there is none.

    What was sent and what was replied come as events that have only a text.
    """
    if card.kind == views.CARD_KIND_EVENT:
        at = card.result
        result = evidence.turns[at.turn].reply.events[at.event] if card.HasField("result") else Event()
        return evidence.turns[card.turn].reply.events[card.position], result
    if card.kind in (views.CARD_KIND_SENT, views.CARD_KIND_REPLY):
        turn = evidence.turns[card.turn]
        return Event(text=turn.message if card.kind == views.CARD_KIND_SENT else turn.reply.text), Event()
    return Event(), Event()


class _OpenCalls:
    """Calls in order, under each way in which a result can refer to them."""

    def __init__(self) -> None:
        self._queues: defaultdict[tuple[str, str, str], deque[Step]] = defaultdict(deque)

    def add(self, step: Step) -> None:
        call = step.event
        # One that says itself how it ended is not what a result without an id is for.
        is_open = not (call.status or call.output_json)
        if call.call_id or is_open:
            self._queues[call.type, call.call_id, ""].append(step)
        if call.name and is_open:
            self._queues[call.type, "", call.name].append(step)

    def find(self, result: Event) -> Step | None:
        queue = self._queues[_CALL_OF[result.type], result.call_id, "" if result.call_id else result.name]
        while queue and queue[0].result is not None:
            queue.popleft()
        return queue[0] if queue else None
