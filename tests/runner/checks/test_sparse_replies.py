"""Evals and replies that leave something out: checks, text, usage or a judge."""

import pytest

from proveout_protos.model_pb2 import Attempt, Evidence
from proveout_runner.attempt.scoring import add_up
from tests.support.project import Project

AGENT = """
    from proveout import Event, Experiment, Reply, Usage, agent

    @agent
    async def sparse(message, ctx):
        events = [Event("action.called", name="search")]
        return Reply(data={"word": "secret"}, events=events, usage=Usage(output=200))

    experiment = Experiment(agent=sparse, model="priced")
"""

EVALS = """
    from proveout import evaluation
    from proveout.expect import excludes

    @evaluation
    async def only_asserts(t):
        assert (await t.send("Hi")).data

    @evaluation
    async def cheap(t):
        await t.send("Hi")
        t.max_cost(1)

    @evaluation
    async def discreet(t):
        t.check(await t.send("Hi"), excludes("secret"))

    @evaluation
    async def searches_events(t):
        t.check((await t.send("Hi")).events, excludes("search"))

    @evaluation
    async def may_be_judged(t):
        first = await t.send("First")
        await t.send("Second")
        t.judge.factuality(42, on=first).optional()
        t.judge.closed_qa("Good?").optional()
        t.succeeded()
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    project.write("proveout.toml", "[prices.priced]\ninput = 1.0\noutput = 5.0\n")
    project.write("experiments/sparse.py", AGENT)
    project.write("evals/e.py", EVALS)
    yield project
    project.close()


@pytest.fixture(scope="module")
def run(project):
    return project.run()


def test_asserts_that_hold_are_a_check(run):
    line = run.attempt("e/only_asserts")
    assert (line["verdict"], line["score"]) == ("passed", 1)
    assert "no-checks" not in [warning["code"] for warning in run.warnings]


def test_a_cost_without_the_input_is_partial_and_proves_no_limit(run):
    line = run.attempt("e/cheap")
    assert (line["verdict"], line["cost"], line["cost_is_partial"]) == ("errored", 0.001, True)


def test_a_turn_without_text_is_searched_by_its_data(run):
    assert run.verdicts["e/discreet"] == "failed"


def test_text_is_not_looked_for_in_a_list_of_events(run):
    assert "t.not_event" in run.attempt("e/searches_events")["error"]["message"]


def test_the_judges_cost_is_unknown_if_one_answer_came_without_usage():
    attempt = Attempt()
    add_up(attempt, Evidence(checks=[{"judgement": {"score": 1, "cost": 0.1}}, {"judgement": {"score": 1}}]))
    assert not attempt.HasField("judge_cost")


def test_an_optional_judge_check_needs_no_judge(run):
    assert run.verdicts["e/may_be_judged"] == "passed"
    assert [warning["code"] for warning in run.warnings] == ["judge-not-configured"]
