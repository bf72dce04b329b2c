"""Each experiment's latest results, from the store's standings: no attempt is read."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from proveout_protos.model_pb2 import ExperimentSummary
from proveout_protos.runner_pb2 import RunRecord
from proveout_runner.stats import betting, estimates
from proveout_runner.store.database import Database, marks
from proveout_runner.store.runs import read_runs, was_cut_short, was_stopped_early
from proveout_runner.store.standings import PRICED, REFUSED, UNKNOWN, UNPRICED

_MOST_EVALS_CHECKED = 500


class _Standing(NamedTuple):
    experiment: str
    run: int
    passed: int
    failed: int
    errored: int
    skipped: int
    pricing: int
    evals: int
    cost: float | None
    duration: float | None


class Entry(NamedTuple):
    summary: ExperimentSummary
    # Equal pass rates share one. None without a pass rate.
    rank: int | None
    # Its place in the order of ids, which does not change as results come in.
    colour: int
    # How many runs its results come from.
    runs: int
    # Whether errors that say nothing of the agent hold its pass rate down.
    had_outage: bool

    @property
    def mean_cost(self) -> float | None:
        summary = self.summary
        attempts = summary.passed + summary.failed + summary.errored
        return summary.cost / attempts if attempts and summary.HasField("cost") else None


def read_leaderboard(database: Database) -> list[Entry]:
    """Best first."""
    by_experiment = defaultdict(list)
    for row in database.execute(f"SELECT {', '.join(_Standing._fields)} FROM standings"):
        by_experiment[row[0]].append(_Standing._make(row))
    runs = read_runs(database, list({one.run for group in by_experiment.values() for one in group}))
    summaries = [_summary(name, group, runs) for name, group in sorted(by_experiment.items())]
    rates = [summary.pass_rate for summary in summaries if summary.HasField("pass_rate")]
    entries = [
        Entry(
            summary,
            _rank(summary, rates),
            colour,
            runs=len({one.run for one in by_experiment[summary.id]}),
            had_outage=any(one.pricing & UNKNOWN for one in by_experiment[summary.id]),
        )
        for colour, summary in enumerate(summaries)
    ]
    return sorted(entries, key=lambda entry: entry.rank or len(entries) + 1)


def covers_the_same_evals(database: Database, entries: Sequence[Entry]) -> bool:
    """Of those with a rank. If they have equally many, it checks the first evals, so its cost is bounded."""
    ranked = {entry.summary.id: entry.summary.evals for entry in entries if entry.rank}
    if len(ranked) < 2 or len(set(ranked.values())) > 1:
        return len(ranked) < 2
    rows = database.execute(
        f"SELECT count(*) FROM cells WHERE experiment IN ({marks(list(ranked))}) "
        "AND passed + failed + errored > 0 GROUP BY place ORDER BY place LIMIT ?",
        (*ranked, _MOST_EVALS_CHECKED),
    )
    return all(count == len(ranked) for (count,) in rows)


def _rank(summary: ExperimentSummary, rates: Sequence[float]) -> int | None:
    if not summary.HasField("pass_rate"):
        return None
    return 1 + sum(rate > summary.pass_rate + 1e-12 for rate in rates)


def _summary(name: str, standings: Sequence[_Standing], runs: dict[int, RunRecord]) -> ExperimentSummary:
    summary = ExperimentSummary(id=name)
    sample: Counter[tuple[int, int]] = Counter()
    for one in standings:
        summary.passed += one.evals * one.passed
        summary.failed += one.evals * one.failed
        summary.errored += one.evals * one.errored
        summary.skipped += one.evals * one.skipped
        summary.cut_short |= one.run in runs and was_cut_short(runs[one.run], name)
        summary.has_refusals |= bool(one.pricing & REFUSED)
        if tries := one.passed + one.failed + one.errored:
            sample[one.passed, tries] += one.evals
    summary.evals = sample.total()
    summary.flaky = sum(evals for (passes, tries), evals in sample.items() if 0 < passes < tries)
    if any(one.pricing & PRICED for one in standings):
        # Sums that were added to and taken from can end a rounding error away from 0.
        summary.cost = round(sum(one.cost or 0 for one in standings), 12) or 0.0
        summary.cost_is_partial = any(one.pricing & UNPRICED for one in standings)
    if sample:
        duration = sum(one.duration or 0 for one in standings)
        summary.mean_duration = duration / (summary.passed + summary.failed + summary.errored)
    if sample and not (summary.cut_short or summary.has_refusals):
        summary.pass_rate = estimates.pass_rate(sample)
        stopped_early = any(one.run in runs and was_stopped_early(runs[one.run], name) for one in standings)
        summary.interval.extend((betting.rate_interval if stopped_early else estimates.interval)(sample))
        summary.pass_at.update(estimates.pass_at(sample))
        summary.pass_all.update(estimates.pass_all(sample))
    return summary
