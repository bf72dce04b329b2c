"""The corrected pass rate, through the function that `calibrate` answers with."""

import itertools
import math
from random import Random

import pytest

from proveout_protos.model_pb2 import (
    CHECK_OUTCOME_FAILED,
    CHECK_OUTCOME_PASSED,
    VERDICT_FAILED,
    VERDICT_PASSED,
    Attempt,
    Check,
    Judgement,
)
from proveout_runner.results.calibration import Graded, Labelled, Latest, assess
from proveout_runner.stats.estimates import beats_chance, corrected, share_of

pytestmark = pytest.mark.slow

CHECKS = {
    True: [Check(outcome=CHECK_OUTCOME_PASSED, judgement=Judgement(model="m"))],
    False: [Check(outcome=CHECK_OUTCOME_FAILED, judgement=Judgement(model="m"))],
}


def calibration(labels, calls, *, repeats=1, cut_short=False):
    """`labels` are pairs of the truth and the judge's call. `calls` are the judge's, on the results."""

    def attempt(n, call):
        return Attempt(experiment="e", eval=str(n), verdict=VERDICT_PASSED if call else VERDICT_FAILED)

    labelled = [Labelled(attempt(n, call), label, call) for n, (label, call) in enumerate(labels)]
    results = [Graded(attempt(n, call), CHECKS[call]) for n, call in enumerate(calls)]
    return assess("m", "", labelled * repeats, [Latest("e", results * repeats, cut_short)])


def table(true_passes, false_fails, true_fails, false_passes):
    return (
        [(True, True)] * true_passes
        + [(True, False)] * false_fails
        + [(False, False)] * true_fails
        + [(False, True)] * false_passes
    )


def passing(count, of=100):
    return [n < count for n in range(of)]


def test_the_textbook_case():
    found = calibration(table(90, 10, 70, 30), passing(40))
    assert (found.sensitivity.value, found.specificity.value, found.agreement.value) == (0.9, 0.7, 0.8)
    assert found.experiments[0].corrected.value == pytest.approx(1 / 6)


@pytest.mark.parametrize(
    ("rate", "sensitivity", "specificity", "labels", "evals"),
    [
        (1 / 6, 0.9, 0.7, 100, 200),
        (0.5, 0.8, 0.8, 50, 100),
        (0.9, 0.95, 0.9, 100, 100),
        (0.5, 0.99, 0.99, 30, 200),
        (0.05, 0.9, 0.95, 150, 150),
    ],
)
@pytest.mark.parametrize("own_labels", [True, False])
def test_the_interval_holds_the_true_rate(rate, sensitivity, specificity, labels, evals, own_labels):
    random = Random(1)

    def draw(count, rate):
        truths = [random.random() < rate for _ in range(count)]
        return [(truth, random.random() < (sensitivity if truth else 1 - specificity)) for truth in truths]

    intervals = []
    for _ in range(300):
        results = draw(evals, rate)
        found = calibration(results[:labels] if own_labels else draw(labels, 0.5), [c for _, c in results])
        intervals += filter(None, [found.experiments[0].corrected.interval])
    covered = sum(low <= rate <= high for low, high in intervals) / len(intervals)
    assert len(intervals) >= 240 and covered >= 0.92
    assert sum(high - low for low, high in intervals) / len(intervals) < 0.7


@pytest.mark.parametrize(("labels", "evals"), [(5, 10), (15, 30)])
def test_no_judge_and_no_rate_make_an_interval_miss_over_1_time_in_20(labels, evals):
    """Summed over every outcome, with so many labels of each kind."""

    def shares(size):
        return [share_of(list(enumerate(passing(hits, size)))) for hits in range(size + 1)]

    def chances(size, rate):
        return [math.comb(size, n) * rate**n * (1 - rate) ** (size - n) for n in range(size + 1)]

    def misses(share, rate):
        return share is not None and not share.low - 1e-9 <= rate <= share.high + 1e-9

    measured = shares(labels)
    found = {
        (a, b, n): corrected(observed, measured[a], measured[b])
        for a, b in itertools.product(range(labels + 1), repeat=2)
        if beats_chance(measured[a], measured[b])
        for n, observed in enumerate(shares(evals))
    }
    for sensitivity, specificity in itertools.product((0.6, 0.8, 0.9, 0.97, 1), repeat=2):
        of_a, of_b = chances(labels, sensitivity), chances(labels, specificity)
        assert sum(of_a[n] for n, share in enumerate(measured) if misses(share, sensitivity)) <= 0.05
        for rate in (0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1):
            of_n = chances(evals, rate * sensitivity + (1 - rate) * (1 - specificity))
            missed = (
                of_a[a] * of_b[b] * of_n[n] for (a, b, n), share in found.items() if misses(share, rate)
            )
            assert sum(missed) <= 0.05, (sensitivity, specificity, rate)


@pytest.mark.parametrize(
    ("labels", "code"),
    [
        (table(20, 2, 0, 0), "one-sided-labels"),
        (table(0, 0, 20, 2), "one-sided-labels"),
        (table(50, 50, 50, 50), "judge-at-chance"),
        (table(10, 90, 10, 90), "judge-at-chance"),
        (table(50, 0, 0, 50), "judge-at-chance"),
        (table(1, 0, 1, 0), "judge-at-chance"),
    ],
)
def test_labels_that_cannot_correct_a_rate_are_refused(labels, code):
    found = calibration(labels, passing(40))
    (rate,) = found.experiments
    assert (found.refusal.code, rate.observed.value, rate.HasField("corrected")) == (code, 0.4, False)


@pytest.mark.parametrize("passed", [2, 100])
def test_a_share_that_no_true_rate_explains_is_refused_and_not_clipped(passed):
    (rate,) = calibration(table(80, 20, 70, 30), passing(passed)).experiments
    assert (rate.refusal.code, rate.HasField("corrected")) == ("labels-do-not-fit", False)


def test_an_estimate_just_below_zero_is_zero_and_keeps_a_width():
    (rate,) = calibration(table(90, 10, 70, 30), passing(27)).experiments
    assert rate.corrected.value == rate.corrected.interval[0] == 0 and rate.corrected.interval[1] > 0.1


def test_repeats_of_the_same_evals_do_not_narrow_the_interval():
    once, often = (calibration(table(45, 5, 35, 15), passing(60), repeats=repeats) for repeats in (1, 5))
    assert often.sensitivity.interval == pytest.approx(once.sensitivity.interval)
    (low, high), (wide_low, wide_high) = (one.experiments[0].corrected.interval for one in (once, often))
    assert wide_low <= low < high <= wide_high


def test_early_exit_leaves_no_rate_to_correct():
    (rate,) = calibration(table(90, 10, 70, 30), passing(40), cut_short=True).experiments
    assert (rate.refusal.code, rate.HasField("observed")) == ("no-estimate", False)
