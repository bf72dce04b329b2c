"""What a refusal does to the latest results, and to the figures that rest on them."""

import json

import pytest

from proveout import Client
from proveout._client.connection import Connection
from proveout._json.values import known
from proveout._project.root import load_project
from proveout_protos import model_pb2 as model
from proveout_protos.runner_pb2 import ListAttemptsRequest
from proveout_runner.results.calibration import Graded, Labelled, Latest, assess
from tests.support.reading import ReadProject
from tests.support.regrading import refusal
from tests.support.scripted import write_agent, write_cases
from tests.support.viewing import fetch, viewer

# A follow-up for a wrong answer, which no stored attempt has had.
FOLLOWING_UP = """
    from proveout import evaluation

    @evaluation(cases=[{"n": n} for n in range(12)], key="n")
    async def ask(t, case):
        if (turn := await t.send(str(case["n"]))).text != "yes":
            turn = await t.send("0")
        assert turn.text == "yes"
"""


@pytest.fixture
def project(tmp_path):
    project = ReadProject(tmp_path)
    yield project
    project.close()


def rates(project):
    with Connection(load_project(project.root), None) as connection:
        *_, last = connection.runner.ListAttempts(ListAttemptsRequest())
    return {one.id: known(one, "pass_rate") for one in last.experiments}


def test_refused_attempts_give_no_rate_and_no_verdict_until_they_are_run(project):
    write_cases(project, 12)
    write_agent(project, "prompt", "True")
    write_agent(project, "hesitant", "n == 0")
    with Client(project.root) as client:
        client.wait(client.start())
        project.write("evals/quiz.py", FOLLOWING_UP)
        regraded = client.wait(client.start(regrade=True, min_pass_rate=0))

        assert "hesitant: a regrade refused attempts, so there is no pass rate" in str(
            regraded["missed_gates"]
        )
        assert rates(project) == {"prompt": 1, "hesitant": None}
        compared = json.loads(project.cli("compare", "prompt", "hesitant", "--json").stdout)
        assert (compared["verdict"], compared["interval"]) == ("unclear", None)
        gated = project.cli("compare", "prompt", "hesitant", "--fail-on-regression")
        assert gated.code == 2 and "regrade refused" in gated.stdout and "regrade refused" in gated.stderr
        with viewer(project) as url:
            for page in ("/", "/compare?a=prompt&b=hesitant"):
                assert b"No estimate: a regrade refused attempts." in fetch(url, page)[2]

        # Not the one right answer of the hesitant agent: to keep just that would tilt its rate.
        assert client.wait(client.start())["counts"]["reused"] == 12
    assert rates(project) == {"prompt": 1, "hesitant": 1}


def test_a_forced_regrade_that_is_refused_takes_no_verdict_away(project):
    write_cases(project, 1)
    # The second attempt's reply is too long to be stored whole.
    project.write(
        "experiments/x.py",
        """
        from proveout import Experiment

        async def agent(message, ctx):
            return "no " * 1_000_000 if ctx.attempt else "yes"

        experiment = Experiment(agent=agent, runs=2)
        """,
    )
    project.run()
    regraded = {one["attempt"]: one for one in project.cli("regrade", "--force", "--json").attempts}

    assert "not stored whole" in refusal(regraded[1])
    assert [one["locator"] for one in project.cli("show", "--json").attempts] == [
        regraded[0]["locator"],
        regraded[1]["regraded_from"],
    ]
    assert rates(project) == {"x": 0.5}


def test_an_attempt_that_had_errored_still_counts_as_not_passed(project):
    write_cases(project, 2)
    write_agent(project, "x", "1 / n")
    project.run()
    regraded = project.cli("regrade", "--force", "--json")

    crashed = regraded.attempt("quiz/ask/0")
    assert (crashed["reused"], crashed["error"]["code"]) == (False, "agent-raised")
    assert regraded.result["experiments"][0]["pass_rate"] == rates(project)["x"] == 0.5


def test_no_judges_rate_is_corrected_without_the_refused_attempts():
    labels = [Labelled(model.Attempt(eval=str(n)), n < 20, n < 20) for n in range(40)]
    check = model.Check(outcome=model.CHECK_OUTCOME_PASSED, judgement={"model": "judge"})
    judged = Graded(model.Attempt(eval="a", verdict=model.VERDICT_PASSED), [check])
    refused = model.Attempt(eval="b", verdict=model.VERDICT_ERRORED, previous_verdict=model.VERDICT_FAILED)
    refused.error.code = "replay-diverged"
    results = [Latest("whole", [judged], False), Latest("not", [judged, Graded(refused, [])], False)]

    whole, not_whole = assess("judge", "", labels, results).experiments

    assert whole.corrected.value == 1
    assert not_whole.refusal.code == "no-estimate" and not not_whole.HasField("corrected")
