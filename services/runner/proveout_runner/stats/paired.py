"""Estimates from paired evals: how many had each difference between their two pass rates."""

import math
from collections.abc import Mapping

from proveout_runner.stats.bisection import last_where
from proveout_runner.stats.estimates import Z

Differences = Mapping[float, int]

# The normal quantile of a power of 80%.
_Z_POWER = 0.8416212335729143
# That must all flip one way for the interval to leave out 0.
_FEWEST_EVALS = 5


def mean(differences: Differences) -> float:
    return math.fsum(value * evals for value, evals in differences.items()) / sum(differences.values())


def mirrored(differences: Differences) -> Differences:
    """With the two sides swapped."""
    return {-value: evals for value, evals in differences.items()}


def variance(differences: Differences) -> float | None:
    """Of one eval's difference. One eval says nothing about the spread."""
    size, centre = sum(differences.values()), mean(differences)
    squares = math.fsum(evals * (value - centre) ** 2 for value, evals in differences.items())
    return squares / (size - 1) if size > 1 else None


def standard_error(differences: Differences) -> float | None:
    spread = variance(differences)
    return None if spread is None else math.sqrt(spread / sum(differences.values()))


def interval(differences: Differences) -> tuple[float, float]:
    """The 95% score interval. For single runs it is Tango's, the paired counterpart of Wilson's.

    It tests each candidate with the spread that the evals would have if that candidate were true, and not
    with the spread that was seen. So it keeps its width when all evals happen to agree.
    """
    return _lower_bound(differences), 0.0 - _lower_bound(mirrored(differences))


def evals_needed(spread: float, difference: float) -> int:
    """To see a true difference 4 times in 5, if one eval's difference has that variance."""
    # A sample may show less spread than evals that flip would need to make up that difference.
    spread = max(spread, difference * (1 - difference))
    by_spread = (Z + _Z_POWER) ** 2 * spread / difference**2
    # However alike the evals are, the interval leaves out 0 only once their differences add up to about this.
    return math.ceil(max(by_spread, _FEWEST_EVALS / difference))


def _lower_bound(differences: Differences) -> float:
    size, centre = sum(differences.values()), mean(differences)
    rejected = last_where(lambda at: at < centre and _is_too_low(at, differences, size, centre), -1.0, centre)
    # Up to 5 evals, the normal approximation understates the share of them that may have gone unseen.
    unseen = 1 - 0.05 ** (1 / size)
    return max(-1.0, min(rejected, centre - unseen * (centre + 1)))


def _is_too_low(candidate: float, differences: Differences, size: int, centre: float) -> bool:
    """Whether the score test rejects it.

    The likeliest distribution with that mean divides each eval's weight by 1 + tilt × (its difference −
    candidate), and puts what is left over at −1. The squared score is size × tilt × (centre − candidate).
    So this asks whether the tilt is more than the one that makes it Z².
    """
    critical = Z**2 / (size * (centre - candidate))
    if critical * (1 + candidate) >= 1:
        return False
    pulls = ((value - candidate, evals) for value, evals in differences.items())
    return sum(evals * pull / (1 + critical * pull) for pull, evals in pulls) > 0
