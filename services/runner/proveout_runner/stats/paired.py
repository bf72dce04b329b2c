"""Estimates of a difference between pass rates, from how many paired evals had each difference."""

import math
from collections.abc import Mapping

from proveout_runner.stats import exact

Differences = Mapping[float, int]

# The normal quantiles of a two-sided 95% interval, and of a power of 80%.
_Z_LEVEL = 1.959963984540054
_Z_POWER = 0.8416212335729143
# This many evals must all flip one way for the interval to leave out 0.
_FEWEST_EVALS = 6


def mean(differences: Differences) -> float:
    return math.fsum(value * evals for value, evals in differences.items()) / sum(differences.values())


def mirrored(differences: Differences) -> Differences:
    """The differences with the two sides swapped."""
    return {-value: evals for value, evals in differences.items()}


def variance(differences: Differences) -> float | None:
    """The variance of one eval's difference. None for one eval, which says nothing about the spread."""
    size, centre = sum(differences.values()), mean(differences)
    squares = math.fsum(evals * (value - centre) ** 2 for value, evals in differences.items())
    return squares / (size - 1) if size > 1 else None


def standard_error(differences: Differences) -> float | None:
    spread = variance(differences)
    return None if spread is None else math.sqrt(spread / sum(differences.values()))


def interval(differences: Differences) -> tuple[float, float]:
    """The exact 95% interval. For single runs, it leaves out 0 just when McNemar's exact test rejects."""
    return exact.interval(differences, -1, 1)


def evals_needed(spread: float, difference: float) -> int:
    """How many evals show a true difference 4 times in 5. `spread` is the variance of one's difference."""
    # A sample may show less spread than evals that flip would need to make up that difference.
    spread = max(spread, difference * (1 - difference))
    # The second term makes up for the exact interval's one imagined eval.
    by_spread = (_Z_LEVEL + _Z_POWER) ** 2 * spread / difference**2 + 2 / difference
    # However alike the evals are, the interval leaves out 0 only once their differences add up to about this.
    return math.ceil(max(by_spread, _FEWEST_EVALS / difference))
