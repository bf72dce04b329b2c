"""The confidence sequence, and the scheduler and stopping rule that feed it."""

import statistics
from collections import Counter, defaultdict
from random import Random

import pytest

from proveout_protos.runner_pb2 import FINDING_BETTER, FINDING_EQUIVALENT, FINDING_UNSPECIFIED, FINDING_WORSE
from proveout_runner.model import scheduling as m
from proveout_runner.stats import betting
from proveout_runner.stats.pairing import seeded_order
from tests.support.paired import chance_of_refuting, rivals, run_paired


def scripted(passes, duration=lambda ticket: 1, **fields):
    return lambda ticket: (m.Finished(ticket, bool(passes(ticket)), **fields), duration(ticket))


@pytest.mark.parametrize(("gain", "loss"), [(0.5, 0.5), (0.25, 0.25), (0.02, 0.02), (0.4, 0.1), (0.0, 0.9)])
def test_the_true_mean_is_ever_refuted_with_a_chance_of_at_most_one_in_forty(gain, loss):
    assert chance_of_refuting(gain, loss, gain - loss, 70) <= 0.025


def test_a_false_mean_is_refuted():
    assert chance_of_refuting(0.4, 0.1, 0, 120) > 0.9


def test_the_interval_has_just_the_means_that_are_not_refuted():
    differences = {1.0: 30, 0.5: 4, 0.0: 50, -1.0: 10}
    low, high = betting.interval(differences)
    assert betting.is_above(differences, low - 1e-6) and not betting.is_above(differences, low + 1e-6)
    assert betting.is_below(differences, high + 1e-6) and not betting.is_below(differences, high - 1e-6)
    assert betting.interval({-value: count for value, count in differences.items()}) == (-high, -low)
    assert [betting.interval({1.0: count})[0] > 0 for count in (7, 8)] == [False, True]


@pytest.mark.slow
def test_equal_agents_are_seldom_found_to_differ():
    random = Random(1)
    findings = Counter(run_paired(rivals(random, 80, (0.5, 0.5)), 80).finding for _ in range(200))
    assert findings[FINDING_UNSPECIFIED] >= 190


def test_a_difference_of_twenty_points_saves_half_of_five_hundred_evals():
    random = Random(2)
    runs = [run_paired(rivals(random, 500, (0.4, 0.6)), 500) for _ in range(40)]
    assert {ended.finding for ended in runs} == {FINDING_BETTER}
    assert statistics.median(len(ended.started) for ended in runs) <= 500


@pytest.mark.parametrize("runs", [1, 3])
def test_the_answer_does_not_depend_on_what_finishes_first(runs):
    random = Random(3)
    passes = {
        m.Ticket(side, str(n), number): random.random() < rate
        for side, rate in (("a", 0.7), ("b", 0.4))
        for n in range(200)
        for number in range(runs)
    }
    durations = [
        lambda ticket: 1,
        lambda ticket: 100 if passes[ticket] else 1,
        lambda ticket: 100 if passes[ticket] == (ticket.experiment == "a") else 1,
        lambda ticket: random.expovariate(1),
    ]
    ends = [
        run_paired(scripted(passes.get, duration), 200, runs=runs, concurrency=concurrency)
        for duration in durations
        for concurrency in (3, 500)
    ]
    first = ends[0].rule
    assert ends[0].finding == FINDING_WORSE and first.taken < 200
    assert all((one.rule.taken, one.rule.extremes) == (first.taken, first.extremes) for one in ends)
    assert first.extremes.worst.total() == first.taken


def test_one_slow_attempt_does_not_let_the_run_spend_far_ahead():
    play = scripted(lambda ticket: ticket.experiment == "b", lambda ticket: 1e6 if ticket.eval == "0" else 1)
    ended = run_paired(play, 500)
    assert (ended.rule.taken, len(ended.started)) == (8, 20)


def test_a_spent_budget_stops_both_sides_and_leaves_whole_pairs_only():
    ended = run_paired(
        scripted(lambda ticket: True, cost=1.0), 100, runs=2, concurrency=1, budgets=(11, None)
    )
    assert (ended.rule.taken, ended.rule.decided) == (5, False)
    assert Counter(ticket.experiment for ticket in ended.started) == {"a": 11, "b": 10}


def test_an_outage_of_both_sides_is_not_equivalence():
    ended = run_paired(scripted(lambda ticket: False, error_code="down"), 100, runs=3, margin=0.2)
    assert (ended.finding, len(ended.rule.errored)) == (FINDING_UNSPECIFIED, 100)
    assert run_paired(scripted(lambda ticket: False), 100, margin=0.2).finding == FINDING_EQUIVALENT


def test_an_error_that_halts_one_side_is_no_win_for_the_other():
    def play(ticket):
        if ticket.experiment == "a":
            return m.Finished(ticket, False, error_code="key", halt=m.Halt.EXPERIMENT), 1
        return m.Finished(ticket, True), 1

    ended = run_paired(play, 100, concurrency=50)
    assert (ended.finding, ended.rule.taken) == (FINDING_UNSPECIFIED, 0)
    assert len(ended.started) < 60


def test_a_run_goes_on_until_the_regression_gate_is_settled():
    play = scripted(lambda ticket: ticket.experiment == "a" or int(ticket.eval) % 2)
    plain, gated = run_paired(play, 500), run_paired(play, 500, regression_margin=0.3)
    assert not betting.is_below(plain.rule.extremes.best, -0.3)
    assert betting.is_below(gated.rule.extremes.best, -0.3) and gated.rule.decided


def test_the_order_is_even_and_keeps_its_place_for_each_eval():
    names = [f"e/{n}" for n in range(10)]
    places = defaultdict(list)
    for seed in range(400):
        order = seeded_order(names, seed)
        assert seeded_order(reversed(names[1:]), seed) == [name for name in order if name != names[0]]
        for place, name in enumerate(order):
            places[name].append(place)
    assert all(abs(statistics.mean(own) - 4.5) < 0.5 for own in places.values())
