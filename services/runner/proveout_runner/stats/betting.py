"""A confidence sequence for the mean of differences in [-1, 1]: an interval that may be read at any time.

It tests by betting, after Waudby-Smith and Ramdas. To refute that the mean is m or less, a gambler puts a
fixed share of their wealth on each eval, and gets (1 + difference) / (1 + m) times that stake back. If the
claim is true the game is at best fair, so by Ville's inequality their wealth ever grows 40-fold with a
chance of 1 in 40 at most. The best share is unknown, so the wealth is split between gamblers of all shares.
"""

import math

from proveout_runner.stats.estimates import Sample, rates
from proveout_runner.stats.exact import last_where
from proveout_runner.stats.paired import Differences, mean, mirrored

# 2.5% on each side.
_CONVINCING = 40
_GAMBLERS = 20
_SHARES = [(index + 0.5) / _GAMBLERS for index in range(_GAMBLERS)]
_LOG_GOAL = math.log(_CONVINCING * _GAMBLERS)


def is_above(differences: Differences, bound: float) -> bool:
    """Whether the evals show that the true mean is above the bound."""
    # No stake gains on a bound that the sample's own mean does not exceed.
    if not differences or bound <= -1 or mean(differences) <= bound:
        return False
    gains = [((value - bound) / (1 + bound), evals) for value, evals in differences.items()]
    logs = [sum([evals * math.log1p(share * gain) for gain, evals in gains]) for share in _SHARES]
    return max(logs) >= _LOG_GOAL or sum([math.exp(one - _LOG_GOAL) for one in logs]) >= 1


def is_below(differences: Differences, bound: float) -> bool:
    return is_above(mirrored(differences), -bound)


def interval(differences: Differences) -> tuple[float, float]:
    """The interval for the mean difference. With a chance of 95%, the true mean is in it after every eval."""
    return _lower_bound(differences), 0.0 - _lower_bound(mirrored(differences))


def rate_interval(sample: Sample) -> list[float]:
    """Such an interval for a pass rate."""
    stretched = {2 * rate - 1: evals for rate, evals in rates(sample).items()}
    return [(bound + 1) / 2 for bound in interval(stretched)]


def _lower_bound(differences: Differences) -> float:
    return last_where(lambda bound: is_above(differences, bound), -1.0, mean(differences))
