"""Made-up agents, compared by the real scheduler and stopping rule of `compare --run` on a virtual clock."""

import heapq
import itertools
from collections import Counter, deque
from typing import NamedTuple

from proveout_protos.runner_pb2 import PairedOptions
from proveout_runner.model import scheduling as m
from proveout_runner.schedule.paired import PairedScheduler
from proveout_runner.stats import betting
from proveout_runner.stats.pairing import StoppingRule, finding_of


class Ended(NamedTuple):
    rule: StoppingRule
    finding: int
    started: list


def chance_of_refuting(gain, loss, bound, evals):
    """Exactly: that a look after any of the evals finds the mean above the bound.

    Each eval's difference is 1 with the chance `gain`, -1 with the chance `loss`, and otherwise 0.
    """
    undecided, refuted = {(0, 0): 1.0}, 0.0
    for size in range(1, evals + 1):
        following = Counter()
        for (gains, losses), chance in undecided.items():
            following[gains + 1, losses] += chance * gain
            following[gains, losses + 1] += chance * loss
            following[gains, losses] += chance * (1 - gain - loss)
        undecided = {}
        for (gains, losses), chance in following.items():
            # What is too rare to follow counts against the test.
            if chance < 1e-9 or betting.is_above({1: gains, -1: losses, 0: size - gains - losses}, bound):
                refuted += chance
            else:
                undecided[gains, losses] = chance
    return refuted


def rivals(random, evals, rates, *, spread=False):
    """Whether each attempt passes, and how long it takes. Failures are five times as quick as passes.

    With `spread`, each eval is 30 points easier or harder than the rates, for both sides alike.
    """
    reach = 0.3 if spread else 0
    ease = [random.choice((-reach, reach)) for _ in range(evals)]

    def play(ticket):
        passed = random.random() < rates["ab".index(ticket.experiment)] + ease[int(ticket.eval)]
        return m.Finished(ticket, passed), random.expovariate(1) * (5 if passed else 1)

    return play


def run_paired(play, evals, *, runs=1, concurrency=10, budgets=(None, None), **options):
    """`play` gives a ticket's Finished event and its duration. The evals are "0", "1" and so on, in order."""
    order, options = list(map(str, range(evals))), PairedOptions(a="a", b="b", **options)
    rule = StoppingRule(order, {"a": runs, "b": runs}, options)
    todo = dict.fromkeys(order, range(runs))
    workloads = [m.Workload(name, todo, budget=budget) for name, budget in zip("ab", budgets, strict=True)]
    scheduler = PairedScheduler(workloads, concurrency, rule)
    actions, running, started, now, serial = deque(scheduler.begin()), [], [], 0.0, itertools.count()
    while actions or running:
        if not actions:
            now, _, finished = heapq.heappop(running)
            actions += scheduler.handle(finished)
            continue
        match actions.popleft():
            case m.Claim(ticket):
                actions += scheduler.handle(m.Granted(ticket, {}))
            case m.Commit(ticket):
                actions += scheduler.handle(m.Committed(ticket))
            case m.Start(ticket):
                started.append(ticket)
                finished, duration = play(ticket)
                heapq.heappush(running, (now + duration, next(serial), finished))
            case m.Cancel():
                raise AssertionError("An attempt that was paid for was cancelled.")
    assert scheduler.done
    return Ended(rule, finding_of(rule.extremes, options), started)
