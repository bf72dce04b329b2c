"""The scheduler for attempts that depend on how earlier ones came out, as a check's do.

Its work is jobs. A job yields stages of attempts, and is asked for the next once all of the last have ended.
It keeps the rules of scheduler.py, but for these:

1. Order. One experiment after another, each with its hooks, and as many jobs at a time as it has slots.
2. Errors. None stops other attempts: each is a finding of its own.
3. No result. An attempt that ends without one is over, and is not queued again.
4. Prewarming. Nothing is said to come next, so no sandbox is created ahead.
"""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from proveout_runner.model import scheduling as m
from proveout_runner.model.scheduling import Ticket
from proveout_runner.schedule.lanes import EvalByEval, Lane, Pair
from proveout_runner.schedule.scheduler import Scheduler

Job = Iterator[Sequence[Ticket]]


class StagedScheduler(Scheduler):
    def __init__(self, work: Iterable[tuple[m.Workload, Iterator[Job]]], max_concurrency: int) -> None:
        """Each workload has its experiment's rules, and no attempts."""
        super().__init__((), max_concurrency)
        self._experiments = deque((EvalByEval(workload), jobs) for workload, jobs in work)
        self._lanes = {lane.experiment: lane for lane, _ in self._experiments}
        # The experiment that is under way, and those of its jobs that have not begun.
        self._lane: EvalByEval
        self._jobs: Iterator[Job]
        # For each attempt that has not ended: its job, and all of its stage that have not.
        self._stages: dict[Ticket, tuple[Job, set[Ticket]]] = {}

    @property
    def done(self) -> bool:
        return not self._experiments and super().done

    def upcoming(self, count: int) -> list[Ticket]:
        return []

    def _dispatch(self) -> list[m.Action]:
        while self._experiments and super().done:
            self._lane, self._jobs = self._experiments.popleft()
            for _ in range(min(self._lane.width or self._limit, self._limit)):
                self._queue_a_stage(self._jobs)
        return super()._dispatch()

    def _queue_a_stage(self, jobs: Iterable[Job]) -> None:
        """Queues the next stage of the first of these jobs that has one."""
        for job in jobs:
            if stage := next(filter(None, job), None):
                self._stages |= dict.fromkeys(stage, (job, set(stage)))
                for ticket in stage:
                    self._lane.add(ticket)
                return

    def _end(self, ticket: Ticket) -> None:
        """Moves the attempt's job on. That comes before its lane is reviewed, which would tear it down."""
        job, left = self._stages.pop(ticket)
        left.remove(ticket)
        if not (left or self._lane.stopped):
            self._queue_a_stage(itertools.chain([job], self._jobs))

    def _on_committed(self, event: m.Committed) -> None:
        self._end(event.ticket)
        super()._on_committed(event)

    def _requeue(self, lane: Lane, pair: Pair, ticket: Ticket) -> None:
        self._actions.append(m.Requeue(ticket))
        self._end(ticket)

    def _apply_failure(self, lane: Lane, pair: Pair, event: m.Finished) -> None:
        pass

    def _on_interrupted(self, event: m.Interrupted) -> None:
        self._experiments.clear()
        super()._on_interrupted(event)
