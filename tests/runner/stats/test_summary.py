import gzip
import itertools
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proveout_protos.model_pb2 import (
    VERDICT_ERRORED,
    VERDICT_FAILED,
    VERDICT_PASSED,
    VERDICT_SKIPPED,
    Attempt,
    Error,
    ExperimentSummary,
)
from proveout_runner.stats.exact import is_above
from proveout_runner.stats.summary import Tally

VERDICTS = {"p": VERDICT_PASSED, "f": VERDICT_FAILED, "e": VERDICT_ERRORED, "s": VERDICT_SKIPPED}


def summarize(*evals, cut_short=False):
    """Each eval is a string with a letter for each attempt's verdict."""
    tally = Tally("x")
    for number, letters in enumerate(evals):
        for letter in letters:
            tally.add(Attempt(eval=str(number), verdict=VERDICTS[letter], duration=2 * (letter != "s")))
    return tally.summary(cut_short=cut_short)


@pytest.mark.parametrize(
    ("verdicts", "expected"), [("ppppppppff", [0.444, 0.975]), ("ppp", [0.292, 1]), ("f" * 20, [0, 0.168])]
)
def test_single_runs_get_clopper_and_pearsons_interval(verdicts, expected):
    assert list(summarize(*verdicts).interval) == pytest.approx(expected, abs=5e-4)


def test_errors_count_against_the_rate():
    summary = summarize("p" + "e" * 9)
    assert (summary.pass_rate, summary.errored) == (0.1, 9)
    assert not summary.HasField("stderr")


def test_each_eval_weighs_the_same_and_skips_weigh_nothing():
    summary = summarize("pppp", "fs", "s")
    assert (summary.evals, summary.pass_rate, summary.stderr, summary.mean_duration) == (2, 0.5, 0.5, 2)
    assert (summary.passed, summary.failed, summary.skipped) == (4, 1, 2)


def test_never_passed_leaves_out_evals_that_skipped_themselves():
    assert summarize("fp", "ff", "e", "fs", "s").never_passed == 2


def test_nothing_to_count_gives_no_estimate():
    assert summarize("s") == ExperimentSummary(id="x", skipped=1)


def test_sampling_that_was_cut_short_gives_no_estimate():
    counts = {"evals": 2, "passed": 2, "failed": 1, "flaky": 1, "mean_duration": 2}
    assert summarize("fp", "p", cut_short=True) == ExperimentSummary(id="x", cut_short=True, **counts)


@pytest.mark.parametrize(
    ("other", "is_partial"),
    [
        (Attempt(verdict=VERDICT_PASSED, cost=0), False),
        (Attempt(verdict=VERDICT_PASSED), True),
        (Attempt(verdict=VERDICT_PASSED, cost=0, cost_is_partial=True), True),
        (Attempt(verdict=VERDICT_ERRORED, error=Error(phase="agent.run")), True),
        (Attempt(verdict=VERDICT_ERRORED, error=Error(phase="sandbox.create")), False),
        (Attempt(verdict=VERDICT_SKIPPED), False),
    ],
)
def test_a_sum_of_costs_says_when_it_is_partial(other, is_partial):
    tally = Tally("x")
    tally.add(other)
    assert tally.summary().HasField("cost") == other.HasField("cost")
    tally.add(Attempt(verdict=VERDICT_FAILED, cost=0.25))
    assert (tally.summary().cost, tally.summary().cost_is_partial) == (0.25, is_partial)


def test_the_published_figures_of_tau_bench(shared_data):
    tally = Tally("gpt-4o")
    for trial in json.loads(gzip.decompress((shared_data / "tau-bench/gpt-4o-airline.json.gz").read_bytes())):
        tally.add(Attempt(eval=str(trial["task_id"]), verdict=VERDICTS["p" if trial["reward"] == 1 else "f"]))
    summary = tally.summary()
    assert dict(summary.pass_all) == pytest.approx({1: 0.420, 2: 0.273, 3: 0.220, 4: 0.200}, abs=5e-4)
    assert dict(summary.pass_at) == pytest.approx({1: 0.420, 2: 0.567, 3: 0.660, 4: 0.720}, abs=5e-4)
    assert summary.stderr == pytest.approx(0.0522, abs=5e-5)
    assert list(summary.interval) == pytest.approx([0.42 - 1.96 * 0.0522, 0.42 + 1.96 * 0.0522], abs=0.015)


@given(st.lists(st.text("pfe", min_size=1, max_size=6), min_size=1, max_size=8))
def test_estimates_agree_with_counting_every_subset(evals):
    summary = summarize(*evals)
    assert sorted(summary.pass_at) == sorted(summary.pass_all) == list(range(1, min(map(len, evals)) + 1))
    for estimates, holds in ((summary.pass_at, any), (summary.pass_all, all)):
        for k, estimate in estimates.items():
            subsets = [[holds(v == "p" for v in s) for s in itertools.combinations(e, k)] for e in evals]
            assert estimate == pytest.approx(sum(sum(s) / len(s) for s in subsets) / len(evals), abs=1e-12)
    low, high = summary.interval
    assert 0 <= low <= summary.pass_rate <= high <= 1
    assert high - low > 0.01


# How an eval's own chance of passing is drawn, for a given mean.
POPULATIONS = {
    "alike": lambda rng, rate: rate,
    "mixed": lambda rng, rate: rng.betavariate(2 * rate, 2 * (1 - rate)),
    "polarised": lambda rng, rate: rng.betavariate(0.3 * rate, 0.3 * (1 - rate)),
    "all-or-nothing": lambda rng, rate: float(rng.random() < rate),
}


@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize("evals", [10, 50, 500])
@pytest.mark.slow
def test_the_interval_for_repeats_covers_the_true_rate(population, evals):
    rng, draw = random.Random(0), POPULATIONS[population]
    missed = 0
    for rate in (0.02, 0.2, 0.5, 0.8, 0.98):
        chances = [draw(rng, rate) for _ in range(2048)]
        # 256 evals, so that a random byte picks one.
        pool = bytes(sorted(sum(rng.random() < chance for _ in range(5)) for chance in chances)[4::8])
        truth = sum(pool) / 5 / len(pool)
        samples = (rng.randbytes(evals).translate(pool) for _ in range(1000))
        counted = [{n: sample.count(n) for n in set(sample)} for sample in samples]
        too_high = sum(is_above(counts, 5 * truth, 0) for counts in counted)
        too_low = sum(is_above({-n: k for n, k in counts.items()}, -5 * truth, -5) for counts in counted)
        missed += too_high + too_low
        # 1 in 20, and three standard errors of this simulation.
        assert too_high + too_low <= 0.07 * 1000, rate
    assert missed <= 0.05 * 5000


def test_repeats_that_disagree_narrow_the_interval_and_those_that_agree_do_not():
    def width(*evals):
        low, high = summarize(*evals * 25).interval
        return high - low

    assert width("ppfpf", "fpffp") < 0.6 * width("p", "f")
    assert width("ppppp", "fffff") >= width("p", "f")
