"""The exact 95% interval for the mean of bounded values: Gaffke's, which for passes and failures is
Clopper and Pearson's.

For the lower bound, add one imagined value, as low as a value can be. Then give all values random weights
that add up to 1, every way of doing so being as likely. The bound is what their weighted mean falls under
1 time in 40. The imagined value stands for what the sample may have missed, so the interval keeps its width
when all values happen to agree.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping

_STEPS = 40

_TAIL = 0.025
# By Cantelli's inequality, no quantile at `_TAIL` lies more standard deviations than this below the mean.
_REACH = math.sqrt(1 / _TAIL - 1)
_NEGLIGIBLE = 1e-11

# Each value, and how often it came up.
_Counts = tuple[tuple[float, float], ...]


def interval(counts: Mapping[float, float], lowest: float, highest: float) -> tuple[float, float]:
    """The 95% interval for the mean. `counts` says how often each value came up. `lowest` and `highest` are
    the most extreme that could."""
    seen = sorted((value, count) for value, count in counts.items() if count)
    mirrored = tuple((-value, count) for value, count in reversed(seen))
    return _lower_bound(tuple(seen), lowest), 0.0 - _lower_bound(mirrored, -highest)


def is_above(counts: Mapping[float, float], bound: float, lowest: float) -> bool:
    """Whether the whole interval lies above the bound."""
    weighted = (*counts.items(), (lowest, 1))
    size = sum(count for _, count in weighted)
    mean = sum(value * count for value, count in weighted) / size
    variance = sum(count * (value - mean) ** 2 for value, count in weighted) / size / (size + 1)
    return bound < mean and (
        bound < mean - _REACH * math.sqrt(variance) or _chance_under(bound, weighted) < _TAIL
    )


def last_where(holds: Callable[[float], bool], within: float, beyond: float) -> float:
    """Bisects for the point where something that holds at `within`, and not at `beyond`, stops holding. The
    result is never past that point."""
    for _ in range(_STEPS):
        middle = (within + beyond) / 2
        within, beyond = (middle, beyond) if holds(middle) else (within, middle)
    return within


@functools.lru_cache(maxsize=4096)
def _lower_bound(seen: _Counts, lowest: float) -> float:
    counts = dict(seen)
    return last_where(lambda bound: is_above(counts, bound, lowest), float(lowest), max(counts))


def _chance_under(bound: float, counts: _Counts) -> float:
    """The chance that the weighted mean is under the bound.

    That is the chance that Σ (value − bound) × Gamma(count) is negative. Gil-Pelaez's formula gets it from
    that sum's characteristic function, here integrated by trapezoids over frequencies of sinh(t).
    """
    scale = math.sqrt(sum(count * (value - bound) ** 2 for value, count in counts))
    terms = [(1j * (value - bound) / scale, -count) for value, count in counts]
    # Many equal values make the function oscillate, for longer the more there are. This keeps seven digits.
    step = min(0.1, 1.2 / math.sqrt(sum(count for _, count in counts)))
    integral = sum(count * (value - bound) for value, count in counts) / scale / 2
    for t in itertools.count(step, step):
        frequency = math.sinh(t)
        characteristic = math.prod([(1 - gap * frequency) ** power for gap, power in terms])
        integral += characteristic.imag / math.tanh(t)
        if abs(characteristic) < _NEGLIGIBLE:
            break
    return 0.5 - integral * step / math.pi
