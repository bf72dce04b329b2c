"""Users' own reporters: what each hears, in what order, and what happens when one raises."""

import json

import pytest

from tests.support.suites import suite_of

FILES = {
    "proveout.toml": 'reporters = ["reporting:broken", "reporting:whole"]\n',
    "reporting.py": """
        import asyncio
        import json
        import sqlite3
        import sys

        busy = False

        def note(name, news):
            with open(f"{name}.jsonl", "a") as file:
                print(json.dumps(news), file=file)

        class Plain:
            def on_start(self, run_id):
                self.database = sqlite3.connect(":memory:")
                note("whole", {"type": "start", "run": run_id})

            def on_attempt(self, attempt):
                assert not busy and asyncio._get_running_loop() is None
                self.database.execute("select 1")
                note("whole", attempt)

            def on_result(self, result):
                note("whole", result)

        class Async:
            def __init__(self, name):
                self.name = name

            async def on_attempt(self, attempt):
                global busy
                assert not busy
                busy = True
                await asyncio.sleep(0.01)
                busy = False
                note(self.name, attempt)

            on_result = on_attempt

        class Broken:
            def on_attempt(self, attempt):
                attempt.clear()
                sys.exit("no dashboard")

        whole, broken = Plain(), Broken()
    """,
    "evals/e.py": """
        from proveout import evaluation
        from reporting import Async

        @evaluation(cases=[{}, {"fails": True}], reporters=[Async("eval")])
        async def watched(t, case):
            assert not case

        @evaluation
        async def watched_not(t):
            assert True
    """,
    "experiments/a.py": """
        from proveout import Experiment
        from reporting import Async

        experiment = Experiment(agent=lambda message: message, reporters=[Async("experiment")])
    """,
    "experiments/b.py": """
        from proveout import Experiment

        experiment = Experiment(agent=lambda message: message)
    """,
}


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    with suite_of(tmp_path_factory.mktemp("reporters"), FILES) as suite:
        yield suite


def heard(suite, name):
    return [json.loads(line) for line in (suite.project.root / f"{name}.jsonl").read_text().splitlines()]


def test_a_projects_reporter_hears_what_json_prints(suite):
    start, *attempts, result = heard(suite, "whole")
    assert start["run"] == suite.finished.result["run"]
    assert attempts == suite.finished.attempts
    assert result["counts"] == suite.finished.result["counts"]


def test_an_experiments_reporter_hears_only_of_it(suite):
    *attempts, result = heard(suite, "experiment")
    assert [attempt["experiment"] for attempt in attempts] == ["a"] * 3
    assert [experiment["id"] for experiment in result["experiments"]] == ["a"]


def test_an_evals_reporter_hears_only_of_it(suite):
    *attempts, result = heard(suite, "eval")
    assert sorted(attempt["eval"] for attempt in attempts) == ["e/watched/0"] * 2 + ["e/watched/1"] * 2
    assert [result["counts"][name] for name in ("total", "passed", "failed")] == [4, 2, 2]


def test_a_reporter_that_raises_is_one_warning(suite):
    (warning,) = suite.warnings("reporter-failed")
    assert "Broken.on_attempt" in warning["message"]
    assert suite.code_at(warning["source"]) == 'sys.exit("no dashboard")'
    assert suite.finished.result["completion"] == "complete"
