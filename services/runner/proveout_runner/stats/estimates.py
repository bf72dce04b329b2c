"""Estimates from a sample: how many evals had each pair of (passes, tries)."""

import math
from collections.abc import Mapping

Sample = Mapping[tuple[int, int], int]

# The normal quantile of a two-sided 95% interval.
Z = 1.959963984540054
# How many imagined evals, whose repeats all agree, are mixed into the measured spread.
_CAUTION = 2


def pass_rate(sample: Sample) -> float:
    return math.fsum(evals * passes / tries for (passes, tries), evals in sample.items()) / _size(sample)


def standard_error(sample: Sample) -> float | None:
    """Of the mean of the per-eval means. One eval says nothing about the spread."""
    size = _size(sample)
    return math.sqrt(_squared_deviations(sample) / (size - 1) / size) if size > 1 else None


def interval(sample: Sample) -> tuple[float, float]:
    """The 95% interval: Wilson's, which for repeats takes the number of independent tries they are worth.

    That is between one for each eval, if its repeats always agree, and one for each attempt.
    """
    size, rate = _size(sample), pass_rate(sample)
    if size == 1 or all(tries == 1 for _, tries in sample):
        return wilson(rate, size)
    # The variance of a per-eval mean, as a share of the most that it could be.
    share = _squared_deviations(sample) / (size - 1) / (rate * (1 - rate)) if 0 < rate < 1 else 1.0
    if_independent = math.fsum(evals / tries for (_, tries), evals in sample.items()) / size
    # Near 0 and 1, only the few evals with the rarer verdict say anything about that share.
    telling = min(
        sum(evals for (passes, _), evals in sample.items() if passes > 0),
        sum(evals for (passes, tries), evals in sample.items() if passes < tries),
    )
    worth = size / min(1.0, (telling * max(share, if_independent) + _CAUTION) / (telling + _CAUTION))
    # A continuity correction: without it, coverage dips to 91% at rates near 0 and 1.
    step = 0.5 / worth
    return wilson(max(0.0, rate - step), worth)[0], wilson(min(1.0, rate + step), worth)[1]


def wilson(rate: float, size: float) -> tuple[float, float]:
    weight = Z**2 / size
    centre = (rate + weight / 2) / (1 + weight)
    half = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return (max(0.0, centre - half) if rate > 0 else 0.0, min(1.0, centre + half) if rate < 1 else 1.0)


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
