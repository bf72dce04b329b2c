import gzip
import json
import math
from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proveout._json.comparison import comparison_object
from proveout_protos.model_pb2 import (
    VERDICT_ERRORED,
    VERDICT_FAILED,
    VERDICT_PASSED,
    VERDICT_SKIPPED,
    Attempt,
)
from proveout_runner.stats import paired
from proveout_runner.stats.pairing import Results, compare

VERDICTS = {"p": VERDICT_PASSED, "f": VERDICT_FAILED, "e": VERDICT_ERRORED, "s": VERDICT_SKIPPED}


def results(name, evals, *, cut_short=(), **fields):
    """Each eval is a string with a letter for each attempt's verdict, or "" if it did not run."""
    by_eval = {
        str(index): [
            Attempt(eval=str(index), locator=f"@{name}{index}.{number}", verdict=VERDICTS[letter], **fields)
            for number, letter in enumerate(letters)
        ]
        for index, letters in enumerate(evals)
        if letters
    }
    return Results(name, by_eval, cut_short)


def compared(a, b, changed=()):
    a, b = (side if isinstance(side, Results) else results(name, side) for name, side in (("a", a), ("b", b)))
    return comparison_object(compare(a, b, changed, 0.03))


def test_the_later_trials_of_tau_bench_against_the_earlier(shared_data):
    halves = [defaultdict(str), defaultdict(str)]
    for trial in json.loads(gzip.decompress((shared_data / "tau-bench/gpt-4o-airline.json.gz").read_bytes())):
        halves[trial["trial"] // 2][trial["task_id"]] += "p" if trial["reward"] == 1 else "f"
    found = compared(*([half[task] for task in sorted(half)] for half in halves))
    assert (found["evals"], found["verdict"]) == (50, "unclear")
    assert (found["difference"], found["stderr"]) == pytest.approx((-0.020, 0.0451), abs=5e-5)
    assert found["interval"] == pytest.approx([-0.02 - 1.96 * 0.0451, -0.02 + 1.96 * 0.0451], abs=0.03)


def test_the_number_of_evals_that_a_difference_takes():
    assert paired.evals_needed(1 / 9, 0.03) == 1036


@pytest.mark.parametrize("difference", [0.01, 0.03, 0.3, 0.9, 1])
def test_a_sample_with_no_spread_still_advises_enough_evals(difference):
    assert paired.interval({difference: paired.evals_needed(0, difference)})[0] > 0


@pytest.mark.parametrize(("losses", "ties"), [(0, 0), (0, 300), (1, 7), (3, 32), (10, 150)])
def test_single_runs_get_the_verdict_of_mcnemars_exact_test(losses, ties):
    for gains in range(1, 26):
        chance = sum(math.comb(gains + losses, n) for n in range(losses + 1)) / 2 ** (gains + losses)
        assert (paired.interval({1: gains, -1: losses, 0: ties})[0] > 0) == (chance < 0.025), gains


@pytest.mark.parametrize(("evals", "verdict"), [(1, "unclear"), (5, "unclear"), (6, "worse")])
def test_it_takes_six_evals_to_be_sure_of_anything(evals, verdict):
    assert compared(["p" * 10] * evals, ["f" * 10] * evals)["verdict"] == verdict


@given(st.lists(st.tuples(*[st.text("pfe", min_size=1, max_size=4)] * 2), min_size=1, max_size=12))
def test_the_interval_has_width_stays_in_range_and_mirrors_when_the_sides_swap(evals):
    a, b = zip(*evals, strict=True)
    forward, backward = compared(a, b), compared(b, a)
    if not all(set("".join(side)) - {"e"} for side in (a, b)):
        assert (forward["interval"], forward["verdict"], backward["interval"]) == (None, "unclear", None)
        return
    low, high = forward["interval"]
    assert -1 <= low <= forward["difference"] <= high <= 1
    assert high - low > 0.2
    assert forward["difference"] == pytest.approx(forward["b"]["pass_rate"] - forward["a"]["pass_rate"])
    assert backward["interval"] == pytest.approx([-high, -low])
    assert forward["verdict"] == ("better" if low > 0 else "worse" if high < 0 else "unclear")


def test_evals_that_cannot_be_paired_count_on_neither_side():
    found = compared(["p", "f", "", "f", "s", "ps"], ["p", "", "f", "f", "f", "pp"], changed={"3"})
    assert found["left_out_evals"] == {"only_a": ["1"], "only_b": ["2"], "changed": ["3"], "skipped": ["4"]}
    assert (found["evals"], found["left_out"]) == (2, 4)
    assert found["a"]["pass_rate"] == found["b"]["pass_rate"] == 1


def test_flipped_evals_come_worst_first_with_an_attempt_to_look_at():
    found = compared(["f", "pp", "pp", "pf", "ff"], ["p", "pe", "ef", "fp", "ff"])
    flipped = [(pair["eval"], pair["b"]["locator"]) for pair in found["flipped"]]
    assert flipped == [("2", "@b2.1"), ("1", "@b1.1"), ("0", "@b0.0")]
    assert found["flaky"] == ["1", "3"]
    assert (found["b"]["errored"], found["b"]["flaky"], found["a"]["flaky"]) == (2, 2, 1)


def test_a_flipped_eval_sets_a_pass_beside_a_failure():
    found = compared(["fp", "fff"], ["ff", "efp"])
    assert [(pair["a"]["locator"], pair["b"]["locator"]) for pair in found["flipped"]] == [
        ("@a0.1", "@b0.0"),
        ("@a1.0", "@b1.2"),
    ]


def test_early_exit_leaves_no_estimate_and_only_flips_that_it_cannot_have_caused():
    found = compared(results("a", ["p", "fp", "p"], cut_short={"0", "1", "2"}), ["pf", "pp", "ff"])
    assert [found[name] for name in ("difference", "stderr", "interval", "evals_needed")] == [None] * 4
    assert (found["verdict"], [pair["eval"] for pair in found["flipped"]]) == ("unclear", ["2"])


def test_cost_and_time_are_for_one_attempt_whatever_the_number_of_runs():
    a, b = results("a", ["pppp", "p"], cost=0.5, duration=3), results("b", ["p", "p"], cost=0.75, duration=1)
    found = compared(a, b)
    assert (found["cost_difference"], found["cost_is_partial"], found["duration_difference"]) == (
        0.25,
        False,
        -2,
    )

    b.by_eval["0"][0].ClearField("cost")
    assert compared(a, b)["cost_is_partial"]
    b.by_eval["1"][0].ClearField("cost")
    assert compared(a, b)["cost_difference"] is None
