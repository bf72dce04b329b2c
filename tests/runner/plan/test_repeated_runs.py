"""Made-up agents that hang, and outages, under a command that is typed again and again.

The planner, the reuse rule and the statistics are the real ones.
"""

import random
from collections import defaultdict

import pytest

from proveout_common.results.shifts import has_regressed
from proveout_protos.model_pb2 import VERDICT_ERRORED, VERDICT_FAILED, VERDICT_PASSED, Attempt, Error
from proveout_protos.runner_pb2 import ProjectSettings, RunOptions
from proveout_protos.worker_pb2 import Catalog, EvalFunction, ExperimentSpec, Selection
from proveout_runner.model.target import Basis
from proveout_runner.plan.planner import plan_experiment, targets_of
from proveout_runner.plan.reuse import ReuseRule
from proveout_runner.plan.scope import find_scopes
from proveout_runner.stats.pairing import Results, compare
from proveout_runner.store.attempts import Stored

EVALS, TRIALS = 40, 300
KEYS = list(map(str, range(EVALS)))
CATALOG = Catalog(
    experiments=[ExperimentSpec(id="x", agent={"function": {}})],
    functions=[EvalFunction(id="e", has_cases=True, case_keys=KEYS, case_digests=KEYS)],
)
# An attempt takes up to 20 s, evenly, and passes 4 times in 5 if it is given that long.
LONGEST, SKILL = 20, 0.8


class Experiment:
    def __init__(self, random):
        self.random, self.history, self.seq, self.runs = random, defaultdict(list), 0, 0

    def run(self, timeout, outage):
        """`outage` is the share of attempts that a rate limit ends."""
        options = RunOptions(timeout=timeout)
        (scope,) = find_scopes(CATALOG, Selection(), options, ProjectSettings())
        targets = targets_of(scope, {"e": Basis("basis", {})})
        rule = ReuseRule(targets, self.history, {}, {})
        planned = plan_experiment(scope, rule, options)
        self.runs += 1
        made = [self._draw(targets[name], timeout, outage) for name in planned.todo]
        return Results("x", {one.eval: [one.attempt] for one in planned.reused + made})

    def _draw(self, target, timeout, outage):
        self.seq += 1
        seconds = self.random.uniform(0, LONGEST)
        attempt = Attempt(eval=target.eval.id, duration=min(seconds, timeout), timeout=timeout, turns=1)
        code = "model-rate-limited" if self.random.random() < outage else "timeout" * (seconds > timeout)
        if code:
            attempt.MergeFrom(Attempt(verdict=VERDICT_ERRORED, error=Error(code=code, phase="agent.run")))
        else:
            attempt.verdict = VERDICT_PASSED if self.random.random() < SKILL else VERDICT_FAILED
        stored = Stored(
            *(self.seq, attempt.eval, 0, attempt.verdict, attempt.duration, None),
            *(
                target.fingerprint,
                "basis",
                "",
                attempt.SerializeToString(),
                self.runs,
                target.eval.case_digest,
            ),
        )
        self.history[attempt.eval].insert(0, stored)
        return stored


@pytest.mark.parametrize("timeouts", [(10, 10, 10, 10), (5, 5, 10, 10), (20, 20, 10, 10), (5, 15, 10, 10)])
@pytest.mark.slow
def test_the_pass_rate_is_unbiased_however_often_the_command_is_typed(timeouts):
    seeded, passes = random.Random(1), 0
    for _ in range(TRIALS // 4):
        experiment = Experiment(seeded)
        for timeout, outage in zip(timeouts, (0.5, 0.2, 0.2, 0), strict=True):
            results = experiment.run(timeout, outage)
        passes += sum(one.verdict == VERDICT_PASSED for (one,) in results.by_eval.values())
    # Three standard errors.
    assert passes / (TRIALS // 4 * EVALS) == pytest.approx(SKILL * 10 / LONGEST, abs=0.027)


@pytest.mark.slow
def test_equal_agents_are_called_different_in_at_most_one_trial_in_twenty():
    seeded, different, gated = random.Random(2), 0, 0
    for _ in range(TRIALS):
        a, b = Experiment(seeded), Experiment(seeded)
        baseline = a.run(10, seeded.choice((0, 0, 0.1)))
        looks = [compare(baseline, b.run(10, outage), (), 0.03) for outage in (0.7, 0.3, 0, 0)]
        different += any(look.finding for look in looks)
        gated += any(has_regressed(look, 0) for look in looks)
    assert max(different, gated) <= 0.05 * TRIALS
