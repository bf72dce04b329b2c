"""What the scheduler does with the slots that widening gives an experiment."""

import random
from collections import Counter

import pytest

from proveout_protos.runner_pb2 import PairedOptions
from proveout_runner.model import scheduling as m
from proveout_runner.schedule.paired import PairedScheduler
from proveout_runner.stats.pairing import StoppingRule
from tests.runner.schedule.test_budget import play
from tests.runner.schedule.test_upcoming import Driven, workload

EVALS = [f"e{number}" for number in range(600)]


def widen(run, slots, *names):
    for name in names or ["x"]:
        run.act(run.scheduler.handle(m.Widened(name, slots)))
    return run


def test_the_slots_are_its_own_and_the_others_keep_the_runs():
    run = widen(Driven(10, workload(EVALS), workload(EVALS, name="y")), 100)
    assert Counter(ticket.experiment for ticket in run.started) == {"x": 100, "y": 10}


def test_all_experiments_together_stay_within_the_most():
    run = widen(Driven(10, workload(EVALS), workload(EVALS, name="y")), 200, "x", "y")
    assert len(run.started) == m.MOST_AT_ONCE


def test_an_experiments_own_number_stays_a_cap():
    assert len(widen(Driven(10, workload(EVALS, max_concurrency=30)), 100).started) == 30


def test_once_narrowed_nothing_starts_until_it_is_back_within_the_runs_slots():
    run = widen(widen(Driven(10, workload(EVALS)), 50), 0)
    for index in range(40):
        run.finish(index)
    assert len(run.started) == 50
    run.finish(40)
    assert len(run.started) == 51


def test_an_attempt_that_backed_off_resumes_in_one_of_them():
    run = widen(Driven(10, workload(EVALS)), 20)
    run.act(run.scheduler.handle(m.Paused(run.started[0])))
    assert (len(run.started), run.scheduler.handle(m.Rested(run.started[0]))) == (21, [])
    assert m.Resume(run.started[0]) in run.scheduler.handle(m.Finished(run.started[1]))


def test_early_exit_saves_as_much_as_without_them():
    run = widen(Driven(10, workload(EVALS[:40], runs=10, early_exit=True)), 256)
    assert (len(run.started), run.scheduler.limit_of("x")) == (40, m.Limit.EARLY_EXIT)


@pytest.mark.parametrize("estimate", [None, 0.5, 1.0])
def test_a_budget_is_passed_by_one_attempt_at_most(estimate):
    run = widen(Driven(10, workload(EVALS, budget=400.0, estimate=estimate)), 256)
    assert play(run, lambda _: 1.0) > 100
    assert len(run.started) == 400


def test_costs_that_nearly_double_midway_do_not_pass_a_budget_by_more_than_before():
    run = widen(Driven(10, workload(EVALS, budget=300.0)), 256)
    cost = lambda index: 1.0 if index < 20 else 1.9  # noqa: E731
    play(run, cost)
    assert sum(map(cost, range(len(run.started)))) <= 300 + 2


def test_a_paired_run_decides_the_same_and_pays_for_little_more():
    def paired(slots):
        chance, rule = random.Random(3), StoppingRule(EVALS, {"a": 1, "b": 1}, PairedOptions(a="a", b="b"))
        passes = {
            (side, name): chance.random() < rate for side, rate in (("a", 0.5), ("b", 0.65)) for name in EVALS
        }
        loads = (workload(EVALS, name=name) for name in "ab")
        run = widen(
            Driven(10, *loads, scheduler=lambda *given: PairedScheduler(*given, rule)), slots, "a", "b"
        )
        for index, ticket in enumerate(run.started):
            run.finish(index, passed=passes[ticket[:2]])
        assert rule.decided
        return rule.taken, len(run.started)

    (taken, paid), (taken_wide, paid_wide) = paired(0), paired(128)
    assert taken_wide == taken
    assert paid < paid_wide <= 1.25 * paid
