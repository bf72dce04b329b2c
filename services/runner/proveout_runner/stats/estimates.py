"""Estimates of a pass rate, and its correction for the errors of a judge that was measured against labels.

A sample counts how many evals had each pair of (passes, tries).
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from proveout_runner.stats import exact
from proveout_runner.stats.exact import last_where

Sample = Mapping[tuple[int, int], int]


def pass_rate(sample: Sample) -> float:
    """The mean of the evals' own rates."""
    return math.fsum(evals * passes / tries for (passes, tries), evals in sample.items()) / _size(sample)


def rates(sample: Sample) -> Counter[float]:
    """How many evals had each rate of their own."""
    found: Counter[float] = Counter()
    for (passes, tries), evals in sample.items():
        found[passes / tries] += evals
    return found


def interval(sample: Sample) -> tuple[float, float]:
    """The exact 95% interval of the pass rate. Each eval gives one value, its own rate."""
    return exact.interval(rates(sample), 0, 1)


def pass_all(sample: Sample) -> dict[int, float]:
    """By k, up to the fewest tries of any eval: the unbiased estimate that all of k attempts pass."""
    totals = [0.0] * min(tries for _, tries in sample)
    for (passes, tries), evals in sample.items():
        chance = 1.0
        for drawn in range(min(passes, len(totals))):
            chance *= (passes - drawn) / (tries - drawn)
            totals[drawn] += evals * chance
    size = _size(sample)
    return {k: total / size for k, total in enumerate(totals, 1)}


def pass_at(sample: Sample) -> dict[int, float]:
    """By k: the unbiased estimate that at least one of k attempts passes."""
    misses = {(tries - passes, tries): evals for (passes, tries), evals in sample.items()}
    return {k: 1 - chance for k, chance in pass_all(misses).items()} | {1: pass_rate(sample)}


def _size(sample: Sample) -> int:
    return sum(sample.values())


class Share(NamedTuple):
    """A proportion, with its 95% interval."""

    value: float
    low: float
    high: float

    def complement(self) -> "Share":
        return Share(1 - self.value, 1 - self.high, 1 - self.low)


def share_of(trials: Sequence[tuple[Hashable, bool]]) -> Share:
    """The share of trials that were hits. Each trial is its eval, and whether it was a hit. Repeats of an
    eval are taken to tell no more than one of them does, which is so when they have the same text."""
    value = sum(hit for _, hit in trials) / len(trials)
    worth = len(trials) ** 2 / sum(count**2 for count in Counter(name for name, _ in trials).values())
    return Share(value, *exact.interval({1: value * worth, 0: (1 - value) * worth}, 0, 1))


def beats_chance(sensitivity: Share, specificity: Share) -> bool:
    """Whether Newcombe's interval for sensitivity + specificity − 1 lies above 0."""
    doubt = math.hypot(sensitivity.value - sensitivity.low, specificity.value - specificity.low)
    return sensitivity.value + specificity.value - 1 > doubt


def corrected(observed: Share, sensitivity: Share, specificity: Share) -> Share | None:
    """Rogan and Gladen's estimate, for a judge that beats chance. None if no true rate fits the three.

    At a true rate r, the judge passes r × sensitivity + (1 − r) × (1 − specificity). The interval has each r
    at which that is within reach of what was observed, with the three intervals' errors added in squares.
    """
    low = _lower_bound(observed, sensitivity, specificity)
    from_top = _lower_bound(observed.complement(), specificity, sensitivity)
    if low is None or from_top is None:
        return None
    return Share(_estimate(observed, sensitivity, specificity), low, 1 - from_top)


def _estimate(observed: Share, sensitivity: Share, specificity: Share) -> float:
    rate = (observed.value + specificity.value - 1) / (sensitivity.value + specificity.value - 1)
    return min(1.0, max(0.0, rate))


def _lower_bound(observed: Share, sensitivity: Share, specificity: Share) -> float | None:
    def is_too_low(rate: float) -> bool:
        expected = rate * sensitivity.value + (1 - rate) * (1 - specificity.value)
        return observed.value - expected > math.hypot(
            observed.value - observed.low,
            rate * (sensitivity.high - sensitivity.value),
            (1 - rate) * (specificity.value - specificity.low),
        )

    if is_too_low(1.0):
        return None
    return (
        last_where(is_too_low, 0.0, _estimate(observed, sensitivity, specificity)) if is_too_low(0.0) else 0.0
    )
