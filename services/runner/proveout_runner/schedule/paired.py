"""The scheduler of a paired run. It keeps the rules of scheduler.py, but for these:

1. Order. Eval by eval, in the stopping rule's order, with the two experiments side by side. While one
   waits for room in its budget, the other does not pass it.
2. Lead. Nothing starts far beyond the first eval that the stopping rule waits for: it may not be needed.
   Widening lengthens the lead, up to a quarter of the evals that the rule has taken.
3. Decision. Once the stopping rule has decided, nothing starts. What is in flight is paid for, and finishes.
4. Gaps. The stopping rule cannot pass an eval that a budget or a halted experiment left unfinished, so
   nothing starts from there on. An error that halts an experiment says nothing of the agent, and is a gap.
"""

from collections.abc import Iterable, Mapping

from proveout_protos.model_pb2 import (
    VERDICT_ERRORED,
    VERDICT_FAILED,
    VERDICT_PASSED,
    VERDICT_SKIPPED,
    VERDICT_UNSPECIFIED,
)
from proveout_runner.model import scheduling as m
from proveout_runner.model.scheduling import Limit, SkipReason, Ticket
from proveout_runner.schedule.lanes import EvalByEval, Hooks, Lane, Pair
from proveout_runner.schedule.scheduler import Scheduler
from proveout_runner.stats.pairing import UNKNOWN, StoppingRule

# The lead holds this many attempts for each slot, so that one slow attempt does not idle the others.
_LEAD_PER_SLOT = 2
_LEAST_LEAD = 2
_TAKEN_PER_LEAD = 4
_REUSED: Mapping[bool | None, int] = {True: VERDICT_PASSED, False: VERDICT_FAILED, None: UNKNOWN}


class PairedScheduler(Scheduler):
    def __init__(
        self, workloads: Iterable[m.Workload], max_concurrency: int, stopping_rule: StoppingRule
    ) -> None:
        """Each workload has its evals in the order of the stopping rule, which knows of reused attempts."""
        super().__init__((), max_concurrency)
        self._lanes = {workload.experiment: EvalByEval(workload) for workload in workloads}
        self._stopping_rule = stopping_rule
        self._places = {name: place for place, name in enumerate(stopping_rule.order)}
        evals = len({name for lane in self._lanes.values() for name in lane.pairs})
        attempts = sum(lane.waiting for lane in self._lanes.values())
        self._lead = max(_LEAST_LEAD, _LEAD_PER_SLOT * max_concurrency * evals // max(attempts, 1))
        self._gap = len(stopping_rule.order)
        # Of attempts that are on their way to the store.
        self._verdicts: dict[Ticket, int] = {}

    def upcoming(self, count: int) -> list[Ticket]:
        return [ticket for ticket in super().upcoming(count) if self._places[ticket.eval] < self._horizon]

    def may_yet_start(self, ticket: Ticket) -> bool:
        return self._places[ticket.eval] < self._gap and super().may_yet_start(ticket)

    def limit_of(self, experiment: str) -> Limit | None:
        pair = self._lanes[experiment].peek()
        is_too_far = pair is not None and self._places[pair.eval] >= self._horizon
        return Limit.EARLY_EXIT if is_too_far else super().limit_of(experiment)

    @property
    def _horizon(self) -> int:
        """The first place in the order at which nothing may start now."""
        taken = self._stopping_rule.taken
        lead = max(self._lead, taken // _TAKEN_PER_LEAD) if self._widened else self._lead
        return min(taken + lead, self._gap)

    def _dispatch(self) -> list[m.Action]:
        if self._stopping_rule.decided or self._stopping_rule.taken >= self._gap:
            for lane in self._lanes.values():
                self._stop_lane(lane, SkipReason.DECIDED if self._stopping_rule.decided else SkipReason.HALT)
        return super()._dispatch()

    def _choose(self) -> tuple[Lane, Pair] | None:
        waiting = (pair for lane in self._lanes.values() if lane.is_braked and (pair := lane.peek()))
        choice, first = None, min([self._horizon, *(self._places[pair.eval] for pair in waiting)])
        for lane in self._lanes.values():
            if (pair := self._next_pair(lane)) and self._places[pair.eval] < first:
                choice, first = (lane, pair), self._places[pair.eval]
        return choice

    def _rank(self, lane: Lane, pair: Pair, ahead: int) -> float:
        return -self._places[pair.eval]

    def _on_finished(self, event: m.Finished) -> None:
        ticket = event.ticket
        if event.halt is m.Halt.EXPERIMENT or self._lanes[ticket.experiment].hooks is Hooks.FAILED:
            self._gap = min(self._gap, self._places[ticket.eval])
        else:
            self._verdicts[ticket] = _verdict(event)
        super()._on_finished(event)

    def _on_committed(self, event: m.Committed) -> None:
        ticket = event.ticket
        if ticket in self._verdicts:
            self._stopping_rule.hear(ticket.experiment, ticket.eval, [self._verdicts.pop(ticket)])
        super()._on_committed(event)

    def _on_refused(self, event: m.Refused) -> None:
        self._verdicts.pop(event.ticket, None)
        super()._on_refused(event)

    def _reuse(self, lane: Lane, pair: Pair, passes: Mapping[int, bool | None]) -> None:
        verdicts = [_REUSED[passes[number]] for number in pair.todo if number in passes]
        self._stopping_rule.hear(lane.experiment, pair.eval, verdicts)
        super()._reuse(lane, pair, passes)

    def _review(self, lane: Lane, pair: Pair) -> None:
        if pair.todo and pair.stopped:
            self._stopping_rule.hear(lane.experiment, pair.eval, [VERDICT_UNSPECIFIED] * len(pair.todo))
        elif pair.todo and lane.stopped:
            self._gap = min(self._gap, self._places[pair.eval])
        super()._review(lane, pair)


def _verdict(event: m.Finished) -> int:
    if event.error_code:
        return VERDICT_ERRORED if event.is_outcome else UNKNOWN
    return VERDICT_PASSED if event.passed else VERDICT_SKIPPED if event.skipped else VERDICT_FAILED
