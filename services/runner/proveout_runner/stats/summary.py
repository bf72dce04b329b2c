"""Sums up one experiment's attempts as they arrive."""

from collections import Counter

from proveout_common.results.owners import OWNER_NAMES, is_unknown, owner_of, reached_the_agent
from proveout_protos.model_pb2 import (
    VERDICT_ERRORED,
    VERDICT_FAILED,
    VERDICT_PASSED,
    VERDICT_SKIPPED,
    Attempt,
    ExperimentSummary,
    Recalled,
)
from proveout_runner.model.recalled import add_recalled
from proveout_runner.model.regrading import lost_its_verdict
from proveout_runner.stats import betting, estimates, paired


class Tally:
    """A running summary of one experiment. It keeps two numbers an eval, and nothing for each attempt."""

    def __init__(self, experiment: str) -> None:
        self._experiment = experiment
        self._passes_and_tries: dict[str, tuple[int, int]] = {}
        self._skipped_evals: set[str] = set()
        self._verdicts: Counter[int] = Counter()
        self._duration = 0.0
        self._cost: float | None = None
        self._lacks_a_cost = False
        self._has_refusals = False
        self._errored_by: Counter[str] = Counter()
        # By eval: its attempts that say nothing of the agent.
        self._unknown: Counter[str] = Counter()
        self._redrawn = 0
        self._recalled = Recalled()
        self._accepted = 0
        self._accepted_changes: set[str] = set()

    def add(self, attempt: Attempt) -> None:
        verdict = attempt.verdict
        self._verdicts[verdict] += 1
        if attempt.redraws:
            self._redrawn += 1
        if attempt.HasField("recalled"):
            add_recalled(self._recalled, attempt.recalled)
        if accepted := attempt.accepted:
            self._accepted += 1
            self._accepted_changes.update(one.change for one in accepted)
        if verdict == VERDICT_ERRORED:
            self._has_refusals |= lost_its_verdict(attempt)
            self._errored_by[OWNER_NAMES[owner_of(attempt.error)]] += 1
            if is_unknown(attempt):
                self._unknown[attempt.eval] += 1
        if attempt.HasField("cost"):
            self._cost = (self._cost or 0.0) + attempt.cost
            self._lacks_a_cost |= attempt.cost_is_partial
        elif not self._lacks_a_cost:
            self._lacks_a_cost = may_have_spent(attempt)
        if verdict == VERDICT_SKIPPED:
            self._skipped_evals.add(attempt.eval)
        elif verdict:
            passes, tries = self._passes_and_tries.get(attempt.eval, (0, 0))
            self._passes_and_tries[attempt.eval] = (passes + (verdict == VERDICT_PASSED), tries + 1)
            self._duration += attempt.duration

    def summary(self, *, cut_short: bool = False, stopped_early: bool = False) -> ExperimentSummary:
        """The counts and estimates so far.

        With `cut_short`, sampling stopped at a pass, which would bias every estimate: none is given. With
        `stopped_early`, a comparison's answer chose the number of evals, so the interval is wider.
        """
        summary = ExperimentSummary(
            id=self._experiment,
            passed=self._verdicts[VERDICT_PASSED],
            failed=self._verdicts[VERDICT_FAILED],
            errored=self._verdicts[VERDICT_ERRORED],
            skipped=self._verdicts[VERDICT_SKIPPED],
            cut_short=cut_short,
            has_refusals=self._has_refusals,
            errored_by=self._errored_by,
            unknown=self._unknown.total(),
            redrawn=self._redrawn,
            recalled=self._recalled if self._recalled.requests else None,
            accepted=self._accepted,
            accepted_changes=sorted(self._accepted_changes),
            never_passed=sum(
                not passes and name not in self._skipped_evals
                for name, (passes, _) in self._passes_and_tries.items()
            ),
            cost=self._cost,
            cost_is_partial=self._cost is not None and self._lacks_a_cost,
        )
        sample = Counter(self._passes_and_tries.values())
        add_estimates(summary, sample, self._duration, stopped_early=stopped_early)
        if self._unknown and summary.HasField("pass_rate"):
            gains = (count / self._passes_and_tries[name][1] for name, count in self._unknown.items())
            summary.pass_rate_at_best = min(1.0, summary.pass_rate + sum(gains) / summary.evals)
        return summary


def add_estimates(
    summary: ExperimentSummary, sample: estimates.Sample, duration: float, *, stopped_early: bool
) -> None:
    """Completes a summary that has its counts of attempts. `duration` is of all that were not skipped."""
    summary.evals = sum(sample.values())
    summary.flaky = sum(evals for (passes, tries), evals in sample.items() if 0 < passes < tries)
    if sample:
        summary.mean_duration = duration / (summary.passed + summary.failed + summary.errored)
    if sample and not (summary.cut_short or summary.has_refusals):
        summary.pass_rate = estimates.pass_rate(sample)
        if (stderr := paired.standard_error(estimates.rates(sample))) is not None:
            summary.stderr = stderr
        summary.interval.extend((betting.rate_interval if stopped_early else estimates.interval)(sample))
        summary.pass_at.update(estimates.pass_at(sample))
        summary.pass_all.update(estimates.pass_all(sample) | {1: summary.pass_rate})


def may_have_spent(attempt: Attempt) -> bool:
    """Whether an attempt that has no cost got far enough to spend something."""
    if attempt.HasField("usage"):
        return True
    if attempt.verdict == VERDICT_ERRORED:
        return reached_the_agent(attempt)
    return attempt.verdict != VERDICT_SKIPPED
