"""How many attempts a budget lets start, while others are in flight."""

import math
import random
from collections import Counter

import pytest

from proveout_runner.model import scheduling as m
from tests.runner.schedule.test_upcoming import Driven, workload
from tests.support.paired import run_paired

EVALS = [f"e{number}" for number in range(200)]


def play(run, cost):
    """Ends the attempts in the order of their starts. Returns the most that were in flight."""
    most = 0
    for index, _ in enumerate(run.started):
        most = max(most, len(run.started) - index)
        run.finish(index, cost=cost(index))
    assert run.scheduler.done
    return most


@pytest.mark.parametrize("at_once", [1, 10, 50])
@pytest.mark.parametrize(("budget", "cost"), [(2, 1), (2.5, 1), (0.8, 0.1), (30, 0.7), (0.5, 1)])
@pytest.mark.parametrize("is_known", [False, True])
def test_with_equal_costs_it_is_spent_and_passed_by_one_attempt_at_most(at_once, budget, cost, is_known):
    run = Driven(at_once, workload(EVALS, budget=budget, estimate=cost if is_known else None))
    play(run, lambda _: cost)

    needed = math.ceil(round(budget / cost, 6))
    assert len(run.started) == (needed if is_known else max(needed, min(2, at_once)))


def test_with_no_estimate_two_start_and_a_roomy_budget_soon_fills_every_slot():
    run = Driven(50, workload(EVALS, budget=1000.0))
    assert len(run.started) == 2
    assert (play(run, lambda _: 1.0), len(run.started)) == (50, 200)


def test_with_an_estimate_all_that_it_covers_start_at_once():
    assert len(Driven(50, workload(EVALS, budget=20.0, estimate=1.0)).started) == 20


def test_one_cheap_attempt_does_not_let_all_the_others_start():
    run = Driven(50, workload(EVALS, budget=5.0))
    play(run, lambda index: 1.0 if index else 0.001)
    assert len(run.started) <= 8


def test_an_estimate_that_was_too_high_leaves_none_of_it_unspent():
    run = Driven(10, workload(EVALS, budget=5.0, estimate=4.0))
    play(run, lambda _: 0.1)
    assert len(run.started) == 50


def test_three_attempts_with_no_price_lift_the_brake():
    run = Driven(10, workload(EVALS, budget=1.0))
    in_flight = []
    for index in range(3):
        run.finish(index)
        in_flight.append(len(run.started) - index - 1)
    assert in_flight == [2, 2, 10]


@pytest.mark.parametrize("cost", [None, 0.0])
def test_errors_that_cost_nothing_do_not_lift_it(cost):
    run = Driven(10, workload(EVALS, budget=1.0))
    for index in range(6):
        run.finish(index, cost=cost, error_code="model-rate-limited")
    assert len(run.started) == 6 + 2


def test_a_braked_experiment_leaves_its_slots_to_the_others():
    run = Driven(10, workload(EVALS, budget=1.0), workload(EVALS[:20], name="y"))
    assert Counter(ticket.experiment for ticket in run.started) == {"x": 2, "y": 8}


@pytest.mark.parametrize("budgets", [(6, 6), (6, None), (None, 6)])
def test_neither_side_of_a_paired_run_pays_far_past_where_a_budget_ends(budgets):
    rng = random.Random(1)

    def attempt(ticket):
        return m.Finished(ticket, passed=True, cost=1.0, reached_agent=True), rng.uniform(1, 2)

    ended = run_paired(attempt, 200, concurrency=50, budgets=budgets)

    assert Counter(ticket.experiment for ticket in ended.started) == {"a": 6, "b": 6}
    assert ended.rule.taken == 6
