"""How often the intervals hold the truth. Small samples are summed exactly, over every outcome."""

import functools
import itertools
import math
import random
from collections import Counter

import pytest

from proveout_runner.stats import estimates, exact, paired

pytestmark = pytest.mark.slow


def binomial(passes, tries, chance):
    return math.comb(tries, passes) * chance**passes * (1 - chance) ** (tries - passes)


@pytest.mark.parametrize("evals", [*range(1, 13), 20, 50, 164])
def test_single_runs_cover_every_rate_95_times_in_100(evals):
    intervals = [estimates.interval({(1, 1): passes, (0, 1): evals - passes}) for passes in range(evals + 1)]
    # Coverage is at its lowest just outside the end of some interval.
    ends = [rate for low, high in intervals for rate in (low - 1e-9, high + 1e-9) if 0 < rate < 1]
    for rate in [*ends, *(thousandths / 1000 for thousandths in range(1001))]:
        holding = [passes for passes, (low, high) in enumerate(intervals) if low <= rate <= high]
        assert sum(binomial(passes, evals, rate) for passes in holding) >= 0.95, rate


@pytest.mark.parametrize("evals", [1, 10, 164, 1000, 20_000])
@pytest.mark.parametrize("failures", [0, 1, 2, 5])
def test_each_end_of_the_interval_leaves_exactly_1_chance_in_40(evals, failures):
    low, high = estimates.interval({(1, 1): evals, (0, 1): failures})
    size = evals + failures
    assert sum(binomial(n, size, 1 - low) for n in range(failures + 1)) == pytest.approx(0.025, abs=1e-6)
    fewer = sum(binomial(n, size, 1 - high) for n in range(failures))
    assert fewer == pytest.approx(0.975 if failures else 0, abs=1e-6)


def splits(total, parts):
    """Every way to share a number out."""
    for picks in itertools.combinations_with_replacement(range(parts), total):
        yield [picks.count(part) for part in range(parts)]


@pytest.mark.parametrize(
    ("evals", "runs", "steps"),
    [(1, 5, 10), (2, 5, 8), (4, 5, 6), (4, 3, 16), (4, 2, 50), (10, 2, 50), (20, 2, 25)],
)
def test_repeats_cover_the_rate_of_any_suite_95_times_in_100(evals, runs, steps):
    samples = []
    for counts in splits(evals, runs + 1):
        ways = math.factorial(evals) / math.prod(map(math.factorial, counts))
        sample = {(passes, runs): count for passes, count in enumerate(counts) if count}
        samples.append((counts, ways, *estimates.interval(sample)))
    # A suite is the share of its evals that pass 0, 1, 2... of their runs.
    for suite in splits(steps, runs + 1):
        shares = [part / steps for part in suite]
        rate = sum(passes * part for passes, part in enumerate(suite)) / (runs * steps)
        holding = [(counts, ways) for counts, ways, low, high in samples if low <= rate <= high]
        assert sum(ways * math.prod(map(pow, shares, counts)) for counts, ways in holding) >= 0.95, suite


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


@functools.cache
def every_interval(evals):
    return {
        (gains, losses): paired.interval(+Counter({1: gains, -1: losses, 0: evals - gains - losses}))
        for gains in range(evals + 1)
        for losses in range(evals + 1 - gains)
    }


@pytest.mark.parametrize("evals", [*range(1, 11), 20])
def test_the_gate_fires_on_equal_agents_under_1_time_in_40_with_single_runs(evals):
    intervals = every_interval(evals)
    # Equal agents are as likely to gain an eval as to lose it: each at most 1 time in 4.
    for flips in (0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25):
        assert chance_of(lambda _, high: high < 0, evals, flips, flips, intervals) < 0.025, flips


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
        fired = sum(
            count for sample, count in alike.items() if exact.is_above(paired.mirrored(dict(sample)), 0, -1)
        )
        assert fired < 0.05 * 1000, chances


@pytest.mark.parametrize("evals", [1, 3, 4, 10, 20])
def test_the_interval_of_a_difference_covers_it_95_times_in_100(evals):
    intervals = every_interval(evals)
    for gains, losses, _ in splits(50, 3):
        gain, loss = gains / 50, losses / 50
        holds = lambda low, high, truth=gain - loss: low <= truth <= high  # noqa: E731
        assert chance_of(holds, evals, gain, loss, intervals) >= 0.95, (gain, loss)


def test_the_advised_number_of_evals_sees_the_difference_4_times_in_5():
    rng, gain, loss = random.Random(0), 0.05, 0.15
    evals = paired.evals_needed(gain + loss - (gain - loss) ** 2, loss - gain)
    samples = (Counter(rng.choices((1, -1, 0), (gain, loss, 1 - gain - loss), k=evals)) for _ in range(1500))
    assert sum(paired.interval(sample)[1] < 0 for sample in samples) / 1500 == pytest.approx(0.8, abs=0.04)
