"""Which attempts the scheduler names as sure to come next."""

import random

import pytest

from proveout_protos.runner_pb2 import PairedOptions
from proveout_runner.model import scheduling as m
from proveout_runner.model.scheduling import Spending, Ticket
from proveout_runner.schedule.paired import PairedScheduler
from proveout_runner.schedule.scheduler import Scheduler
from proveout_runner.stats.pairing import StoppingRule


class Driven:
    """Grants every claim at once."""

    def __init__(self, limit, *workloads, spent_by_others=None, scheduler=Scheduler):
        self.scheduler, self.started, self.others = scheduler(workloads, limit), [], spent_by_others
        self.act(self.scheduler.begin())

    def act(self, actions):
        for action in actions:
            if isinstance(action, m.Claim):
                self.act(self.scheduler.handle(m.Granted(action.ticket, {}, self.others)))
            elif isinstance(action, m.Commit):
                self.act(self.scheduler.handle(m.Committed(action.ticket)))
            elif isinstance(action, m.Start):
                self.started.append(action.ticket)

    def finish(self, index, **outcome):
        self.act(self.scheduler.handle(m.Finished(self.started[index], reached_agent=True, **outcome)))

    def upcoming(self, count):
        return [f"{ticket.eval}{ticket.number}" for ticket in self.scheduler.upcoming(count)]


def workload(evals, runs=1, name="x", **rules):
    return m.Workload(name, dict.fromkeys(evals, range(runs)), **rules)


def test_the_attempts_that_it_names_are_those_that_start_next():
    rng = random.Random(1)
    for _ in range(100):
        loads = [workload("abcde"[: rng.randint(1, 5)], rng.randint(1, 4), name) for name in "xyz"]
        run = Driven(rng.randint(1, 3), *loads[: rng.randint(1, 3)])
        begun, foreseen = len(run.started), run.scheduler.upcoming(6)
        for index, _ in enumerate(run.started):
            run.finish(index)
        assert foreseen == run.started[begun : begun + 6]


def test_under_a_budget_only_those_that_start_if_each_costs_as_much_as_the_dearest():
    run = Driven(2, workload("abcdefgh", budget=5.0))
    assert run.upcoming(8) == []
    run.finish(0, cost=1.0)
    # With b and c under way, d starts at $3 at most, e at $4, and f perhaps never.
    assert run.upcoming(8) == ["d0", "e0"]
    run.finish(1, cost=0.1)
    assert run.upcoming(8) == ["e0", "f0"]


def test_what_the_other_runs_of_a_group_have_spent_counts():
    run = Driven(1, workload("abcdefgh", budget=5.0), spent_by_others=Spending(2.0, priced=2))
    run.finish(0, cost=1.0)
    assert run.upcoming(8) == ["c0"]


def test_none_that_a_pass_or_a_second_error_would_drop():
    assert Driven(1, workload("abc", 2, early_exit=True)).upcoming(6) == ["b0", "c0"]
    run = Driven(1, workload("a", 4))
    assert run.upcoming(2) == ["a1", "a2"]
    run.finish(0, error_code="boom")
    assert run.upcoming(2) == []


@pytest.mark.parametrize("rule", [{"max_concurrency": 1}, {"has_hooks": True}])
def test_none_of_an_experiment_with_its_own_limit_or_before_its_setup_has_ended(rule):
    assert Driven(1, workload("abc", **rule)).upcoming(3) == []


@pytest.mark.parametrize("outcome", [{"cost": 9.0}, {"halt": m.Halt.EXPERIMENT}])
def test_an_attempt_that_was_dropped_will_not_start(outcome):
    run, last = Driven(1, workload("abc", budget=5.0)), Ticket("x", "c", 0)
    assert run.scheduler.may_yet_start(last)
    run.finish(0, **outcome)
    assert not run.scheduler.may_yet_start(last)
    assert run.upcoming(3) == []


def paired(workloads, limit):
    rule = StoppingRule("abcdefgh", {"x": 1, "y": 1}, PairedOptions(a="x", b="y"))
    return PairedScheduler(workloads, limit, rule)


def test_none_beyond_the_lead_of_a_paired_run():
    run = Driven(2, workload("abcdefgh"), workload("abcdefgh", name="y"), scheduler=paired)
    assert run.upcoming(2) == ["b0", "b0"]
    run.finish(1)
    run.finish(2)
    assert run.upcoming(2) == []


def test_none_of_a_paired_run_past_where_the_other_sides_budget_ended():
    run = Driven(2, workload("abcdefgh", budget=1.0), workload("abcdefgh", name="y"), scheduler=paired)
    assert run.scheduler.may_yet_start(Ticket("y", "b", 0))
    run.finish(0, cost=1.0)
    assert run.upcoming(2) == []
    assert not run.scheduler.may_yet_start(Ticket("y", "b", 0))
