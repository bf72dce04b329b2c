"""Estimates of a pass rate. A sample counts how many evals had each pair of (passes, tries)."""

import math
from collections import Counter
from collections.abc import Mapping

from proveout_runner.stats import exact

Sample = Mapping[tuple[int, int], int]


def pass_rate(sample: Sample) -> float:
    """The mean of the evals' own rates."""
    return math.fsum(evals * passes / tries for (passes, tries), evals in sample.items()) / _size(sample)


def standard_error(sample: Sample) -> float | None:
    """The standard error of the pass rate. None for one eval, which says nothing about the spread."""
    size = _size(sample)
    return math.sqrt(_squared_deviations(sample) / (size - 1) / size) if size > 1 else None


def interval(sample: Sample) -> tuple[float, float]:
    """The exact 95% interval of the pass rate. Each eval gives one value, its own rate."""
    rates: Counter[float] = Counter()
    for (passes, tries), evals in sample.items():
        rates[passes / tries] += evals
    return exact.interval(rates, 0, 1)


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


def _squared_deviations(sample: Sample) -> float:
    rate = pass_rate(sample)
    return math.fsum(evals * (passes / tries - rate) ** 2 for (passes, tries), evals in sample.items())
