"""How often the intervals hold the truth. For single runs this is summed exactly, over every outcome."""

import itertools
import math
import random
from collections import Counter

import pytest

from proveout_runner.stats import estimates, paired

RATES = [thousandths / 1000 for thousandths in range(50, 951)]


def binomial(passes, tries, chance):
    return math.comb(tries, passes) * chance**passes * (1 - chance) ** (tries - passes)


def coverage_of_single_runs(evals):
    intervals = [estimates.interval({(1, 1): passes, (0, 1): evals - passes}) for passes in range(evals + 1)]
    ways = [float(math.comb(evals, passes)) for passes in range(evals + 1)]
    return {
        rate: sum(
            ways[passes] * rate**passes * (1 - rate) ** (evals - passes)
            for passes, (low, high) in enumerate(intervals)
            if low <= rate <= high
        )
        for rate in RATES
    }


@pytest.mark.parametrize("evals", [50, 500])
def test_single_runs_cover_every_rate_93_times_in_100(evals):
    assert min(coverage_of_single_runs(evals).values()) >= 0.93


def test_ten_single_runs_fall_short_only_where_the_manual_says():
    coverage = coverage_of_single_runs(10)
    dips = [(0.050, 0.056), (0.100, 0.107), (0.167, 0.168), (0.278, 0.312)]
    for rate, covered in coverage.items():
        in_a_dip = any(low <= round(min(rate, 1 - rate), 3) <= high for low, high in dips)
        assert (covered < 0.93) == in_a_dip, rate
    assert min(coverage.values()) > 0.895
    assert sum(coverage.values()) / len(coverage) > 0.955


def test_no_interval_that_is_wilsons_for_8_of_10_could_cover_a_rate_of_95_percent_enough():
    assert estimates.interval({(1, 1): 8, (0, 1): 2})[1] < 0.95
    assert 1 - binomial(8, 10, 0.95) < 0.93


@pytest.mark.parametrize("evals", [10, 50])
def test_five_independent_runs_cover_every_rate_on_a_fine_grid(evals):
    rng = random.Random(evals)
    outcomes = [(passes, 5) for passes in range(6)]
    for rate in RATES[::15]:
        weights = [binomial(passes, 5, rate) for passes in range(6)]
        samples = (Counter(rng.choices(outcomes, weights, k=evals)) for _ in range(500))
        assert sum(low <= rate <= high for low, high in map(estimates.interval, samples)) >= 0.93 * 500, rate


def chance_of(holds, evals, gain, loss, intervals):
    """That the interval of a comparison of single runs has some property."""
    return sum(
        math.comb(evals, gains)
        * math.comb(evals - gains, losses)
        * gain**gains
        * loss**losses
        * (1 - gain - loss) ** (evals - gains - losses)
        for (gains, losses), interval in intervals.items()
        if holds(*interval)
    )


def every_interval(evals):
    return {
        (gains, losses): paired.interval(+Counter({1: gains, -1: losses, 0: evals - gains - losses}))
        for gains in range(evals + 1)
        for losses in range(evals + 1 - gains)
    }


@pytest.mark.parametrize("evals", [*range(1, 21), 30, 50])
def test_the_gate_fires_on_equal_agents_under_5_times_in_100_with_single_runs(evals):
    intervals = every_interval(evals)
    # Equal agents are as likely to gain an eval as to lose it: each at most 1 time in 4.
    for flips in (0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25):
        assert chance_of(lambda _, high: high < 0, evals, flips, flips, intervals) < 0.05, flips


@pytest.mark.parametrize("evals", [2, 5, 10, 50])
@pytest.mark.parametrize("runs", [(5, 5), (1, 5), (20, 2)])
def test_the_gate_fires_on_equal_agents_under_5_times_in_100_with_repeats(evals, runs):
    rng = random.Random(0)
    for chances in ([0.1], [0.5], [0.9], [0.02, 0.3, 0.7, 0.98]):
        # The exact distribution of one eval's difference, whose mean is 0.
        weights = Counter()
        for chance in chances:
            for a, b in itertools.product(range(runs[0] + 1), range(runs[1] + 1)):
                difference = round(b / runs[1] - a / runs[0], 9)
                weights[difference] += binomial(a, runs[0], chance) * binomial(b, runs[1], chance)
        samples = (Counter(rng.choices(list(weights), list(weights.values()), k=evals)) for _ in range(1000))
        alike = Counter(frozenset(sample.items()) for sample in samples)
        fired = sum(count for sample, count in alike.items() if paired.interval(dict(sample))[1] < 0)
        assert fired < 0.05 * 1000, chances


@pytest.mark.parametrize("evals", [3, 10, 50])
def test_the_interval_of_a_difference_covers_it(evals):
    intervals = every_interval(evals)
    shares = (0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4)
    coverage = [
        chance_of(lambda low, high, truth=gain - loss: low <= truth <= high, evals, gain, loss, intervals)
        for gain in shares
        for loss in shares
    ]
    assert min(coverage) >= 0.93


def test_the_advised_number_of_evals_sees_the_difference_4_times_in_5():
    rng, gain, loss = random.Random(0), 0.05, 0.15
    evals = paired.evals_needed(gain + loss - (gain - loss) ** 2, loss - gain)
    samples = (Counter(rng.choices((1, -1, 0), (gain, loss, 1 - gain - loss), k=evals)) for _ in range(1500))
    assert sum(paired.interval(sample)[1] < 0 for sample in samples) / 1500 == pytest.approx(0.8, abs=0.04)
