"""The reducer: state, event → state. It is pure, and an event costs the same however large the run is.

Every attempt is in exactly one count, and an event only moves attempts from one count to another, so
total = reused + running + elsewhere + queued + passed + failed + errored + skipped always holds.
"""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from proveout_common.text.i18n import N_
from proveout_common.text.templates import templates_of
from proveout_protos import model_pb2
from proveout_protos.model_pb2 import Counts, Diagnostic
from proveout_protos.runner_pb2 import Progress
from proveout_runner.model import scheduling as m
from proveout_runner.model.scheduling import Ticket

_MOST_ACTIVE_SHOWN = 50
_MOST_WARNINGS = 1000
_VERDICT_COUNTS = {
    model_pb2.VERDICT_PASSED: "passed",
    model_pb2.VERDICT_FAILED: "failed",
    model_pb2.VERDICT_ERRORED: "errored",
    model_pb2.VERDICT_SKIPPED: "skipped",
}


@dataclass(slots=True)
class Queued:
    """An experiment's attempts are planned. Those that are reused or skipped move on from here. A check plans
    as it goes, so there this comes many times, and may take queued attempts back."""

    experiment: str
    count: int


@dataclass(slots=True)
class Forecast:
    """How long the plan expects the run to take."""

    seconds: float


@dataclass(slots=True)
class Judged:
    """A new attempt is committed."""

    ticket: Ticket
    verdict: model_pb2.Verdict.ValueType


@dataclass(slots=True)
class Spent:
    """An attempt has ended, with a result or without."""

    cost: float | None
    # It reached the agent, and some or all of that had no cost.
    partial: bool
    judge_cost: float | None = None
    judge_cost_is_partial: bool = False


@dataclass(slots=True)
class Waiting:
    """A wait begins or, with no message, ends."""

    kind: str
    subject: str
    message: str = ""


News = (
    Queued
    | Forecast
    | Judged
    | Spent
    | Waiting
    | Diagnostic
    | m.Start
    | m.Reuse
    | m.Requeue
    | m.Skip
    | m.Elsewhere
    | m.Starved
)


class RunState:
    """A run's counts, cost, warnings, waits and running attempts."""

    def __init__(self, now: float) -> None:
        self.counts: dict[str, Counter[str]] = {}
        self.unstarted = 0
        # Experiments in which early exit dropped an attempt.
        self.cut_short: set[str] = set()
        self.cost: float | None = None
        self.cost_is_partial = False
        self.judge_cost: float | None = None
        self.judge_cost_is_partial = False
        self.tokens = 0
        # By key, in order of arrival.
        self.warnings: dict[str, Diagnostic] = {}
        self._began = self._now = now
        self._first_start: float | None = None
        self._judged = 0
        self._forecast: float | None = None
        # Each running attempt's start, phase and note.
        self._active: dict[Ticket, tuple[float, str, str]] = {}
        self._waits: dict[tuple[str, str], tuple[float, str]] = {}
        self._handlers: dict[type, Callable[[Any], None]] = {
            Queued: self._on_queued,
            Forecast: self._on_forecast,
            Judged: self._on_judged,
            Spent: self._on_spent,
            Waiting: self._on_waiting,
            Diagnostic: self._on_warning,
            m.Start: self._on_start,
            m.Reuse: self._on_reuse,
            m.Requeue: self._on_requeue,
            m.Skip: self._on_skip,
            m.Elsewhere: self._on_elsewhere,
            m.Starved: self._on_starved,
        }

    def apply(self, news: News, now: float) -> None:
        self._now = now
        self._handlers[type(news)](news)

    def show(self, ticket: Ticket, phase: str, note: str) -> None:
        """Notes a running attempt's phase and last progress line. It moves no count."""
        if active := self._active.get(ticket):
            self._active[ticket] = active[0], phase, note

    def count_tokens(self, tokens: int) -> None:
        self.tokens += tokens

    def total_counts(self) -> Counts:
        total: Counter[str] = Counter()
        for counts in self.counts.values():
            total.update(counts)
        return Counts(**total)

    def progress(self, now: float) -> Progress:
        counts = self.total_counts()
        progress = Progress(
            counts=counts,
            elapsed=now - self._began,
            seconds_left=self._seconds_left(counts, now),
            tokens=self.tokens,
            cost=self.cost,
            cost_is_partial=self.cost_is_partial,
            experiments={experiment: Counts(**own) for experiment, own in self.counts.items()},
        )
        for ticket, (start, phase, note) in itertools.islice(self._active.items(), _MOST_ACTIVE_SHOWN):
            progress.active.add(**ticket._asdict(), phase=phase, elapsed=now - start, note=note)
        for (kind, _), (start, message) in self._waits.items():
            progress.waits.add(
                kind=kind, message=message, elapsed=now - start, templates=templates_of(message)
            )
        return progress

    def _seconds_left(self, counts: Counts, now: float) -> float | None:
        left = counts.queued + counts.running
        if self._first_start is None or not left:
            return None
        elapsed = now - self._first_start
        # The pace means little until a full set of slots has turned over.
        if self._judged >= max(counts.running, 1):
            return elapsed * left / self._judged
        return self._forecast - elapsed if self._forecast and self._forecast > elapsed else None

    def _move(self, experiment: str, source: str, target: str, count: int = 1) -> None:
        counts = self.counts[experiment]
        counts[source] -= count
        counts[target] += count

    def _on_queued(self, news: Queued) -> None:
        self.counts.setdefault(news.experiment, Counter()).update(total=news.count, queued=news.count)

    def _on_forecast(self, news: Forecast) -> None:
        self._forecast = news.seconds

    def _on_start(self, news: m.Start) -> None:
        self._move(news.ticket.experiment, "queued", "running")
        self._active[news.ticket] = self._now, "", ""
        if self._first_start is None:
            self._first_start = self._now

    def _on_judged(self, news: Judged) -> None:
        self._move(news.ticket.experiment, "running", _VERDICT_COUNTS[news.verdict])
        del self._active[news.ticket]
        self._judged += 1

    def _on_requeue(self, news: m.Requeue) -> None:
        self._move(news.ticket.experiment, "running", "queued")
        del self._active[news.ticket]

    def _on_reuse(self, news: m.Reuse) -> None:
        self._move(news.ticket.experiment, "queued", "reused")

    def _on_skip(self, news: m.Skip) -> None:
        self._move(news.experiment, "queued", "skipped", news.count)
        if news.reason is m.SkipReason.EARLY_EXIT:
            self.cut_short.add(news.experiment)
        else:
            self.unstarted += news.count
        if news.reason is m.SkipReason.DECIDED:
            message = N_("The comparison has its answer. Attempts under way are paid for, so they finish.")
            self._on_waiting(Waiting("decided", "", message))

    def _on_elsewhere(self, news: m.Elsewhere) -> None:
        self._move(news.experiment, "queued", "elsewhere", news.count)
        waiting = self.counts[news.experiment]["elsewhere"] > 0
        message = N_("Another run has some of the evals of {experiment}. Its results will be reused.").format(
            experiment=news.experiment
        )
        self._on_waiting(Waiting("lease", news.experiment, message if waiting else ""))

    def _on_starved(self, news: m.Starved) -> None:
        message = N_("Another run is using the max_concurrency or the budget of {experiment}.").format(
            experiment=news.experiment
        )
        self._on_waiting(Waiting("slot", news.experiment, message if news.waiting else ""))

    def _on_spent(self, news: Spent) -> None:
        if news.cost is not None:
            self.cost = (self.cost or 0.0) + news.cost
        if news.judge_cost is not None:
            self.judge_cost = (self.judge_cost or 0.0) + news.judge_cost
        self.judge_cost_is_partial |= news.judge_cost_is_partial
        self.cost_is_partial = self.cost_is_partial or news.partial

    def _on_waiting(self, news: Waiting) -> None:
        if news.message:
            start, _ = self._waits.get((news.kind, news.subject), (self._now, ""))
            self._waits[news.kind, news.subject] = start, news.message
        else:
            self._waits.pop((news.kind, news.subject), None)

    def _on_warning(self, news: Diagnostic) -> None:
        key = news.key or news.code
        if key not in self.warnings and len(self.warnings) >= _MOST_WARNINGS:
            key = news.code
        if key not in self.warnings:
            self.warnings[key] = Diagnostic()
            self.warnings[key].CopyFrom(news)
            self.warnings[key].key, self.warnings[key].count = key, 0
        self.warnings[key].count += 1
