import inspect
import sys
import types
from collections import Counter
from dataclasses import replace

import pytest

from proveout_runner.feedback import reducer
from proveout_runner.model.scheduling import SkipReason
from proveout_runner.schedule import scheduler
from proveout_runner.store import leases
from tests.support.simulation import Subject, Violation, World

pytestmark = pytest.mark.slow

REAL = Subject(scheduler, reducer, leases)
SCHEDULES = 3000


def test_every_rule_holds_in_thousands_of_schedules():
    seen = Counter()
    for seed in range(SCHEDULES):
        try:
            seen += World(seed, REAL).play()
        except Violation as violation:
            pytest.fail(f"seed {seed} broke the rule: {violation.rule}")
    hard_paths = ["crash", "takeover", "fenced", "Reuse", "Resume", "Cancel", "Starved", "RunTeardown"]
    hard_paths += ["polled results", "shared budget"]
    # Only the paired scheduler decides, and this is not that one.
    reasons = [reason for reason in SkipReason if reason is not SkipReason.DECIDED]
    assert [path for path in (*hard_paths, *reasons) if seen[path] < 50] == []


# The rule, the module that keeps it, and an edit that breaks it.
BREAKAGES = [
    ("slots", "scheduler", "else self._limit):", "else self._limit + 1):"),
    ("no idle slot", "scheduler", "len(self._paused) < self._most_paused", "not self._paused"),
    ("width", "leases", "if run in live) >= limit", "if run == self.run) >= limit"),
    ("round-major", "scheduler", "pair.todo.pop(0)", "pair.todo.pop()"),
    ("longest first", "scheduler", "if rounds > most_rounds and", "if rounds and not choice and"),
    ("nothing runs twice", "leases", "if owner != self.run and owner in live:", "if False:"),
    ("nothing runs twice", "scheduler", "if event.reusable:", "if False:"),
    ("committed once", "leases", "== (self.run, request.token)", "!= 0"),
    ("committed once", "leases", "token = next(self._tokens)", "token = 1"),
    ("announced after commit", "scheduler", "m.Refused: self._on_refused", "m.Refused: self._on_committed"),
    ("work ends", "leases", "now - heartbeat <= lease_seconds", "True"),
    ("lets go", "scheduler", "if pair.leased and pair.idle:", "if False:"),
    ("early exit", "scheduler", "pair.stopped = SkipReason.EARLY_EXIT", "pass"),
    ("early exit", "scheduler", "event.passed and lane.early_exit", "lane.early_exit"),
    ("fail-fast", "scheduler", "pair.stopped = SkipReason.FAIL_FAST", "pass"),
    ("budget", "scheduler", "self._spend(lane, _spending(event))", "pass"),
    ("reserves", "scheduler", "if lane.is_braked or", "if False or"),
    ("reserves", "leases", "account.must_wait(", "False and account.must_wait("),
    ("halt", "scheduler", "self._stop_lane(lane, SkipReason.HALT)", "pass"),
    ("halt", "scheduler", "pair.stopped = pair.stopped or SkipReason.HALT", "pass"),
    ("hooks", "scheduler", "return lane.hooks is not Hooks.SETTING_UP", "return True"),
    ("hooks", "scheduler", "if lane.settled and lane.hooks in", "if lane.hooks in"),
    ("interrupt", "scheduler", "self._stop_lane(lane, SkipReason.INTERRUPT)", "pass"),
    ("counts", "reducer", 'self._move(news.ticket.experiment, "running", "queued")', "pass"),
    ("counts", "reducer", "counts[source] -= count", "counts[source] -= 1"),
]


@pytest.mark.parametrize(("rule", "module", "intact", "broken"), BREAKAGES)
def test_the_simulation_catches_a_broken_rule(rule, module, intact, broken, monkeypatch):
    source = inspect.getsource(getattr(REAL, module))
    assert intact in source
    mutant = types.ModuleType("mutant")
    monkeypatch.setitem(sys.modules, "mutant", mutant)
    exec(compile(source.replace(intact, broken), "mutant", "exec"), vars(mutant))

    for seed in range(SCHEDULES):
        try:
            World(seed, replace(REAL, **{module: mutant})).play()
        except Violation as violation:
            if violation.rule == rule:
                return
    pytest.fail(f"no schedule noticed that the rule {rule!r} was broken")
