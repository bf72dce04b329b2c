"""A comparison that takes evals one at a time, in an order fixed beforehand, until it has an answer."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from proveout_common.results.shifts import extremes, tries
from proveout_protos.model_pb2 import VERDICT_ERRORED, VERDICT_FAILED, VERDICT_PASSED
from proveout_protos.runner_pb2 import (
    FINDING_BETTER,
    FINDING_EQUIVALENT,
    FINDING_UNSPECIFIED,
    FINDING_WORSE,
    CompareResponse,
    EvalOutcome,
    Finding,
    PairedOptions,
)
from proveout_runner.stats import betting
from proveout_runner.stats.pairing import Extremes, set_interval

# In place of a verdict: the attempt errored in a way that says nothing of the agent.
UNKNOWN = -1


def seeded_order(names: Iterable[str], seed: int) -> list[str]:
    """The same on every machine. Adding or removing a name leaves the others in their order."""
    return sorted(names, key=lambda name: hashlib.sha256(f"{seed}:{name}".encode()).digest())


def finding_of(both: Extremes, options: PairedOptions) -> Finding.ValueType:
    if betting.is_above(both.worst, 0):
        return FINDING_BETTER
    if betting.is_below(both.best, 0):
        return FINDING_WORSE
    return FINDING_EQUIVALENT if _is_within(both, options.margin) else FINDING_UNSPECIFIED


def is_decided(both: Extremes, options: PairedOptions) -> bool:
    """That B is worse is not yet an answer while a regression gate could go either way."""
    finding = finding_of(both, options)
    if finding != FINDING_WORSE:
        return finding != FINDING_UNSPECIFIED
    tolerated = options.regression_margin
    return (
        betting.is_below(both.best, -tolerated)
        or betting.is_above(both.worst, -tolerated)
        or _is_within(both, options.margin)
    )


def allow_for_stopping(response: CompareResponse, options: PairedOptions) -> None:
    """Replaces the intervals and the finding, which are for a fixed number of evals, with ones that hold
    where the results chose that number."""
    if not response.interval:
        return
    response.finding = finding_of(Extremes.of(response), options)
    set_interval(response, betting.interval)
    response.a.summary.interval[:] = _rate_interval(pair.a for pair in response.pairs)
    response.b.summary.interval[:] = _rate_interval(pair.b for pair in response.pairs)


def _rate_interval(outcomes: Iterable[EvalOutcome]) -> list[float]:
    return betting.rate_interval(Counter((outcome.passed, tries(outcome)) for outcome in outcomes))


def _is_within(both: Extremes, margin: float) -> bool:
    return margin > 0 and betting.is_above(both.worst, -margin) and betting.is_below(both.best, margin)


class Referee:
    """Hears of attempts as they end, and counts an eval only after all those before it in the order.

    In the order of finishing, quick failures would come first and tilt the answer.
    """

    def __init__(self, order: Sequence[str], runs: Mapping[str, int], options: PairedOptions) -> None:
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
        """An attempt that will never be made, because its eval was given up, has VERDICT_UNSPECIFIED."""
        self._heard.setdefault((experiment, eval_id), []).extend(verdicts)
        while not self.decided and self.taken < len(self.order) and self._is_whole(self.order[self.taken]):
            self._take(self.order[self.taken])

    def _is_whole(self, eval_id: str) -> bool:
        return all(len(self._heard.get((name, eval_id), ())) >= runs for name, runs in self._runs.items())

    def _take(self, eval_id: str) -> None:
        self.taken += 1
        a, b = (_outcome(self._heard.pop((name, eval_id))) for name in (self._options.a, self._options.b))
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


def _outcome(verdicts: list[int]) -> EvalOutcome:
    return EvalOutcome(
        passed=verdicts.count(VERDICT_PASSED),
        failed=verdicts.count(VERDICT_FAILED),
        errored=verdicts.count(VERDICT_ERRORED) + verdicts.count(UNKNOWN),
        unknown=verdicts.count(UNKNOWN),
    )
