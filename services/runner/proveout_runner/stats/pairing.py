"""Pairs two sets of attempts by eval, and says what their difference comes to."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Self

from proveout_common.results.owners import is_unknown
from proveout_common.results.shifts import difference, extremes, lacks_a_graded_side
from proveout_protos.model_pb2 import (
    VERDICT_ERRORED,
    VERDICT_FAILED,
    VERDICT_PASSED,
    VERDICT_SKIPPED,
    Attempt,
)
from proveout_protos.runner_pb2 import (
    FINDING_BETTER,
    FINDING_WORSE,
    CompareResponse,
    EvalOutcome,
    LeftOut,
    SideSummary,
)
from proveout_runner.stats import paired
from proveout_runner.stats.summary import Tally

_WORTH_A_LOOK = (VERDICT_FAILED, VERDICT_ERRORED, VERDICT_PASSED)


class Results(NamedTuple):
    experiment: str
    by_eval: Mapping[str, Sequence[Attempt]]
    # The evals whose runs were cut short by early exit.
    cut_short: Collection[str] = ()


def compare(a: Results, b: Results, changed: Collection[str], detect: float) -> CompareResponse:
    """`changed` has the evals whose version differs between the two."""
    evals, left_out = _pair(a.by_eval, b.by_eval, changed)
    response = CompareResponse(a=_side(a, evals), b=_side(b, evals), left_out=left_out, detect=detect)
    outcomes = [(name, _outcome(a.by_eval[name]), _outcome(b.by_eval[name])) for name in evals]
    differences = {name: difference(before, after) for name, before, after in outcomes}
    for name, before, after in sorted(outcomes, key=lambda outcome: differences[outcome[0]]):
        if differences[name]:
            better, side = (after, b) if differences[name] > 0 else (before, a)
            better.locator = next(one.locator for one in side.by_eval[name] if one.verdict == VERDICT_PASSED)
        response.pairs.add(eval=name, a=before, b=after)
    if not evals:
        return response
    made = {one.regraded_from or one.locator for name in evals for one in a.by_eval[name]}
    others = (one.regraded_from or one.locator for name in evals for one in b.by_eval[name])
    response.shared_attempts = sum(locator in made for locator in others)
    response.duration_difference = response.b.mean_duration - response.a.mean_duration
    if response.a.HasField("mean_cost") and response.b.HasField("mean_cost"):
        response.cost_difference = response.b.mean_cost - response.a.mean_cost
    if response.a.summary.unknown or response.b.summary.unknown:
        response.outage.a, response.outage.b = response.a.summary.unknown, response.b.summary.unknown
    has_rates = response.a.summary.HasField("pass_rate") and response.b.summary.HasField("pass_rate")
    if has_rates and not lacks_a_graded_side(response):
        _estimate(response, Counter(differences.values()))
    return response


class Extremes(NamedTuple):
    """How many evals have each difference, if the attempts that say nothing had all gone against B, and
    if all had gone for it. Without such attempts, the two are equal."""

    worst: Counter[float]
    best: Counter[float]

    @classmethod
    def of(cls, response: CompareResponse) -> Self:
        both = cls(Counter(), Counter())
        for pair in response.pairs:
            both.add(*extremes(pair.a, pair.b))
        for _ in response.left_out.errored:
            both.add(-1.0, 1.0)
        return both

    def add(self, worst: float, best: float) -> None:
        self.worst[worst] += 1
        self.best[best] += 1


def set_interval(
    response: CompareResponse, interval: Callable[[paired.Differences], tuple[float, float]]
) -> tuple[float, float]:
    """Gives it the interval that holds however the attempts that say nothing had come out."""
    both = Extremes.of(response)
    worst = best = interval(both.worst)
    if both.best != both.worst:
        best = interval(both.best)
        response.outage.worst[:], response.outage.best[:] = worst, best
    response.interval[:] = bounds = min(worst[0], best[0]), max(worst[1], best[1])
    return bounds


def _pair(
    a: Mapping[str, Sequence[Attempt]], b: Mapping[str, Sequence[Attempt]], changed: Collection[str]
) -> tuple[list[str], LeftOut]:
    left_out = LeftOut(only_a=sorted(a.keys() - b.keys()), only_b=sorted(b.keys() - a.keys()))
    evals = []
    for name in sorted(a.keys() & b.keys()):
        if name in changed:
            left_out.changed.append(name)
        elif _judged(a[name]) and _judged(b[name]):
            evals.append(name)
        else:
            left_out.skipped.append(name)
    return evals, left_out


def _estimate(response: CompareResponse, differences: paired.Differences) -> None:
    response.difference = paired.mean(differences)
    low, high = set_interval(response, paired.interval)
    if low > 0 or high < 0:
        response.finding = FINDING_BETTER if low > 0 else FINDING_WORSE
    if (stderr := paired.standard_error(differences)) is not None:
        response.stderr = stderr
    if len(differences) > 1:
        response.evals_needed = paired.evals_needed(paired.variance(differences) or 0.0, response.detect)


def _side(results: Results, evals: Sequence[str]) -> SideSummary:
    tally = Tally(results.experiment)
    costs, durations = [], []
    for name in evals:
        judged = _judged(results.by_eval[name])
        for attempt in judged:
            tally.add(attempt)
        costs.append(math.fsum(attempt.cost for attempt in judged) / len(judged))
        durations.append(math.fsum(attempt.duration for attempt in judged) / len(judged))
    side = SideSummary(summary=tally.summary(cut_short=any(name in results.cut_short for name in evals)))
    if evals:
        side.mean_duration = math.fsum(durations) / len(evals)
    if side.summary.HasField("cost"):
        side.mean_cost = math.fsum(costs) / len(evals)
    return side


def _judged(attempts: Sequence[Attempt]) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt.verdict != VERDICT_SKIPPED]


def _outcome(attempts: Sequence[Attempt]) -> EvalOutcome:
    verdicts = [attempt.verdict for attempt in attempts]
    telling = next(verdict for verdict in _WORTH_A_LOOK if verdict in verdicts)
    return EvalOutcome(
        passed=verdicts.count(VERDICT_PASSED),
        failed=verdicts.count(VERDICT_FAILED),
        errored=verdicts.count(VERDICT_ERRORED),
        unknown=sum(map(is_unknown, attempts)),
        locator=attempts[verdicts.index(telling)].locator,
    )
