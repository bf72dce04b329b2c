"""Compares two experiments eval by eval.

`compare` takes a fixed set of evals. `StoppingRule` takes them one at a time, in an order fixed beforehand,
until it has an answer.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from proveout_common.results.owners import is_unknown
from proveout_common.results.shifts import difference, extremes, lacks_a_graded_side, tries
from proveout_protos import runner_pb2 as rpc
from proveout_protos.model_pb2 import (
    VERDICT_ERRORED,
    VERDICT_FAILED,
    VERDICT_PASSED,
    VERDICT_SKIPPED,
    Attempt,
)
from proveout_runner.stats import betting, paired
from proveout_runner.stats.summary import Tally

# In place of a verdict: the attempt errored in a way that says nothing of the agent.
UNKNOWN = -1

_WORTH_A_LOOK = (VERDICT_FAILED, VERDICT_ERRORED, VERDICT_PASSED)


class Results(NamedTuple):
    """One side of a comparison: an experiment's attempts."""

    experiment: str
    by_eval: Mapping[str, Sequence[Attempt]]
    # The evals whose runs were cut short by early exit.
    cut_short: Collection[str] = ()


def compare(a: Results, b: Results, changed: Collection[str], detect: float) -> rpc.CompareResponse:
    """Pairs the evals that both sides have, and estimates how B's pass rate differs from A's. `changed` has
    the evals whose version differs between the two."""
    evals, left_out = _pair(a.by_eval, b.by_eval, changed)
    response = rpc.CompareResponse(a=_side(a, evals), b=_side(b, evals), left_out=left_out, detect=detect)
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
    def of(cls, response: rpc.CompareResponse) -> Self:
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
    response: rpc.CompareResponse, interval: Callable[[paired.Differences], tuple[float, float]]
) -> tuple[float, float]:
    """Gives the response an interval that holds however the attempts that say nothing had come out."""
    both = Extremes.of(response)
    worst = best = interval(both.worst)
    if both.best != both.worst:
        best = interval(both.best)
        response.outage.worst[:], response.outage.best[:] = worst, best
    response.interval[:] = bounds = min(worst[0], best[0]), max(worst[1], best[1])
    return bounds


class StoppingRule:
    """Decides when a paired run has its answer.

    It hears of attempts as they end, but counts an eval only after all those before it in the order. In the
    order of finishing, quick failures would come first and tilt the answer.
    """

    def __init__(self, order: Sequence[str], runs: Mapping[str, int], options: rpc.PairedOptions) -> None:
        """`runs` has each experiment's attempts of one eval."""
        self.order = order
        # How many evals of the order have been taken.
        self.taken = 0
        self.decided = False
        self.extremes = Extremes(Counter(), Counter())
        # How many UNKNOWN attempts A and B have among those taken.
        self.unknown = (0, 0)
        self._graded: set[str] = set()
        # Taken, but they say nothing: one side skipped itself, or all attempts of both are UNKNOWN.
        self.skipped: list[str] = []
        self.errored: list[str] = []
        self._runs = runs
        self._options = options
        self._heard: dict[tuple[str, str], list[int]] = {}

    def hear(self, experiment: str, eval_id: str, verdicts: Iterable[int]) -> None:
        """Takes verdicts of one experiment on one eval. An attempt that will never be made, because its eval
        was given up, has VERDICT_UNSPECIFIED."""
        self._heard.setdefault((experiment, eval_id), []).extend(verdicts)
        while not self.decided and self.taken < len(self.order) and self._is_whole(self.order[self.taken]):
            self._take(self.order[self.taken])

    def _is_whole(self, eval_id: str) -> bool:
        return all(len(self._heard.get((name, eval_id), ())) >= runs for name, runs in self._runs.items())

    def _take(self, eval_id: str) -> None:
        self.taken += 1
        a, b = (_counted(self._heard.pop((name, eval_id))) for name in (self._options.a, self._options.b))
        if not (tries(a) and tries(b)):
            self.skipped.append(eval_id)
            return
        if a.unknown == tries(a) and b.unknown == tries(b):
            self.errored.append(eval_id)
        self.unknown = (self.unknown[0] + a.unknown, self.unknown[1] + b.unknown)
        self._graded.update(name for name, one in (("a", a), ("b", b)) if one.passed or one.failed)
        self.extremes.add(*extremes(a, b))
        self.decided = self.has_graded_sides and is_decided(self.extremes, self._options)

    @property
    def has_graded_sides(self) -> bool:
        return len(self._graded) == 2


def seeded_order(names: Iterable[str], seed: int) -> list[str]:
    """Shuffles names, alike on every machine. Adding or removing one leaves the others in their order."""
    return sorted(names, key=lambda name: hashlib.sha256(f"{seed}:{name}".encode()).digest())


def finding_of(both: Extremes, options: rpc.PairedOptions) -> rpc.Finding.ValueType:
    """What the evals so far show, whenever one looks: that B is better, worse, equivalent, or nothing."""
    if betting.is_above(both.worst, 0):
        return rpc.FINDING_BETTER
    if betting.is_below(both.best, 0):
        return rpc.FINDING_WORSE
    return rpc.FINDING_EQUIVALENT if _is_within(both, options.margin) else rpc.FINDING_UNSPECIFIED


def is_decided(both: Extremes, options: rpc.PairedOptions) -> bool:
    """Whether a paired run may stop. A worse B is no answer while a regression gate could go either way."""
    finding = finding_of(both, options)
    if finding != rpc.FINDING_WORSE:
        return finding != rpc.FINDING_UNSPECIFIED
    tolerated = options.regression_margin
    return (
        betting.is_below(both.best, -tolerated)
        or betting.is_above(both.worst, -tolerated)
        or _is_within(both, options.margin)
    )


def allow_for_stopping(response: rpc.CompareResponse, options: rpc.PairedOptions) -> None:
    """Replaces the intervals and the finding, which are for a fixed number of evals, with ones that hold
    where the results chose that number."""
    if not response.interval:
        return
    response.finding = finding_of(Extremes.of(response), options)
    set_interval(response, betting.interval)
    response.a.summary.interval[:] = _rate_interval(pair.a for pair in response.pairs)
    response.b.summary.interval[:] = _rate_interval(pair.b for pair in response.pairs)


def _rate_interval(outcomes: Iterable[rpc.EvalOutcome]) -> list[float]:
    return betting.rate_interval(Counter((outcome.passed, tries(outcome)) for outcome in outcomes))


def _is_within(both: Extremes, margin: float) -> bool:
    return margin > 0 and betting.is_above(both.worst, -margin) and betting.is_below(both.best, margin)


def _counted(verdicts: Sequence[int]) -> rpc.EvalOutcome:
    return rpc.EvalOutcome(
        passed=verdicts.count(VERDICT_PASSED),
        failed=verdicts.count(VERDICT_FAILED),
        errored=verdicts.count(VERDICT_ERRORED) + verdicts.count(UNKNOWN),
        unknown=verdicts.count(UNKNOWN),
    )


def _pair(
    a: Mapping[str, Sequence[Attempt]], b: Mapping[str, Sequence[Attempt]], changed: Collection[str]
) -> tuple[list[str], rpc.LeftOut]:
    left_out = rpc.LeftOut(only_a=sorted(a.keys() - b.keys()), only_b=sorted(b.keys() - a.keys()))
    evals = []
    for name in sorted(a.keys() & b.keys()):
        if name in changed:
            left_out.changed.append(name)
        elif _judged(a[name]) and _judged(b[name]):
            evals.append(name)
        else:
            left_out.skipped.append(name)
    return evals, left_out


def _estimate(response: rpc.CompareResponse, differences: paired.Differences) -> None:
    response.difference = paired.mean(differences)
    low, high = set_interval(response, paired.interval)
    if low > 0 or high < 0:
        response.finding = rpc.FINDING_BETTER if low > 0 else rpc.FINDING_WORSE
    if (stderr := paired.standard_error(differences)) is not None:
        response.stderr = stderr
    if len(differences) > 1:
        response.evals_needed = paired.evals_needed(paired.variance(differences) or 0.0, response.detect)


def _side(results: Results, evals: Sequence[str]) -> rpc.SideSummary:
    tally = Tally(results.experiment)
    costs, durations = [], []
    for name in evals:
        judged = _judged(results.by_eval[name])
        for attempt in judged:
            tally.add(attempt)
        costs.append(math.fsum(attempt.cost for attempt in judged) / len(judged))
        durations.append(math.fsum(attempt.duration for attempt in judged) / len(judged))
    side = rpc.SideSummary(summary=tally.summary(cut_short=any(name in results.cut_short for name in evals)))
    if evals:
        side.mean_duration = math.fsum(durations) / len(evals)
    if side.summary.HasField("cost"):
        side.mean_cost = math.fsum(costs) / len(evals)
    return side


def _judged(attempts: Sequence[Attempt]) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt.verdict != VERDICT_SKIPPED]


def _outcome(attempts: Sequence[Attempt]) -> rpc.EvalOutcome:
    verdicts = [attempt.verdict for attempt in attempts]
    telling = next(verdict for verdict in _WORTH_A_LOOK if verdict in verdicts)
    outcome = _counted(verdicts)
    outcome.unknown = sum(map(is_unknown, attempts))
    outcome.locator = attempts[verdicts.index(telling)].locator
    return outcome
