"""A comparison that takes evals one at a time, in an order fixed beforehand, until it has an answer."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from proveout_common.shifts import difference, tries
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


def seeded_order(names: Iterable[str], seed: int) -> list[str]:
    """The same on every machine. Adding or removing a name leaves the others in their order."""
    return sorted(names, key=lambda name: hashlib.sha256(f"{seed}:{name}".encode()).digest())


def finding_of(differences: Mapping[float, int], options: PairedOptions) -> Finding.ValueType:
    if betting.is_above(differences, 0):
        return FINDING_BETTER
    if betting.is_below(differences, 0):
        return FINDING_WORSE
    return FINDING_EQUIVALENT if _is_within(differences, options.margin) else FINDING_UNSPECIFIED


def is_decided(differences: Mapping[float, int], options: PairedOptions) -> bool:
    """That B is worse is not yet an answer while a regression gate could go either way."""
    finding = finding_of(differences, options)
    if finding != FINDING_WORSE:
        return finding != FINDING_UNSPECIFIED
    tolerated = options.regression_margin
    return (
        betting.is_below(differences, -tolerated)
        or betting.is_above(differences, -tolerated)
        or _is_within(differences, options.margin)
    )


def allow_for_stopping(response: CompareResponse, options: PairedOptions) -> None:
    """Replaces the intervals and the finding, which are for a fixed number of evals, with ones that hold
    where the results chose that number."""
    if not response.interval:
        return
    differences = Counter(difference(pair.a, pair.b) for pair in response.pairs)
    response.finding = finding_of(differences, options)
    response.interval[:] = betting.interval(differences)
    response.a.summary.interval[:] = _rate_interval(pair.a for pair in response.pairs)
    response.b.summary.interval[:] = _rate_interval(pair.b for pair in response.pairs)


def _rate_interval(outcomes: Iterable[EvalOutcome]) -> list[float]:
    stretched = Counter(2 * outcome.passed / tries(outcome) - 1 for outcome in outcomes)
    return [(bound + 1) / 2 for bound in betting.interval(stretched)]


def _is_within(differences: Mapping[float, int], margin: float) -> bool:
    return margin > 0 and betting.is_above(differences, -margin) and betting.is_below(differences, margin)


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
        self.differences: Counter[float] = Counter()
        # Taken, but they say nothing: one side skipped itself, or neither got a verdict.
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
        elif a.errored == tries(a) and b.errored == tries(b):
            # Counted as a tie, an outage would show the two to be equivalent.
            self.errored.append(eval_id)
        else:
            self.differences[difference(a, b)] += 1
            self.decided = is_decided(self.differences, self._options)


def _outcome(verdicts: list[int]) -> EvalOutcome:
    return EvalOutcome(
        passed=verdicts.count(VERDICT_PASSED),
        failed=verdicts.count(VERDICT_FAILED),
        errored=verdicts.count(VERDICT_ERRORED),
    )
