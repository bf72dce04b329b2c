"""What `proveout regrade` says, and what becomes of its attempts and their originals."""

import csv
import io
import json
from types import SimpleNamespace

import pytest

from proveout import Client
from tests.support.project import Project
from tests.support.regrading import TURN_COST, Regrading, refusal

EVALS = """
class Tally:
    def on_result(self, result):
        Path("../reported").write_text(str(result["cost"]))

@evaluation(cases=[{"n": 1}, {"n": 2}, {"n": 3}], key="n", reporters=[Tally()])
async def count(t, case):
    t.check((await t.send(f"echo {case['n']}")).text, equals(pick("1", "2")))

@evaluation
async def reworded(t):
    t.check((await t.send(pick("echo hi", "echo  hi"))).text, equals("hi"))

@evaluation
async def untouched(t):
    t.check((await t.send("echo hi")).text, equals("hi"))
"""


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """Run, edit, regrade, clean, undo the edit and run."""
    project = Project(tmp_path_factory.mktemp("story") / "project")
    regrading, seen = Regrading(project), SimpleNamespace()
    regrading.evals(EVALS)
    seen.first = project.run()
    regrading.switch()
    seen.dry_run, seen.dry_words = project.run("--dry-run"), project.cli("run", "x", "e/count", "--dry-run")
    seen.regraded = regrading.regrade()
    seen.reported = (project.root.parent / "reported").read_text()
    seen.next = project.run("x", "e/count")
    seen.turns = regrading.turns
    with Client(project.root) as client:
        seen.latest, seen.history = list(client.attempts()), list(client.attempts(history=True))
        seen.after_refusal = client.wait(client.start(dry_run=True))
    seen.sheet = project.cli("export", "--history", "--format", "csv").stdout
    seen.card = project.cli("show", seen.regraded.attempt("e/count/2")["locator"]).stdout
    assert project.cli("clean").code == 0
    regrading.switch("old")
    seen.undone = project.run()
    yield seen
    project.close()


def test_a_run_says_when_a_regrade_would_do(story):
    plan = {line["eval"]: line["regradable"] for line in story.dry_run.lines if line["type"] == "plan"}

    assert plan["e/count/1"] and not plan["e/untouched"]
    assert story.dry_run.result["regradable"] == 4
    assert "proveout regrade x e/count\n" in story.dry_words.stdout
    assert story.first.result["regradable"] == story.after_refusal["regradable"] == 0
    assert story.after_refusal["counts"]["queued"] == 1


def test_the_changed_verdicts_are_listed(story):
    changed = sorted(story.regraded.result["changed"], key=lambda one: one["eval"])

    assert [(one["eval"], one["previous_verdict"], one["verdict"]) for one in changed] == [
        ("e/count/1", "passed", "failed"),
        ("e/count/2", "failed", "passed"),
    ]
    assert changed[0]["regraded_from"] == story.first.attempt("e/count/1")["locator"]
    assert story.first.attempt("e/count/2")["locator"] in story.card
    assert story.regraded.attempt("e/untouched")["reused"]


def test_the_next_run_reuses_the_regraded_attempts(story):
    assert story.turns == 5
    for attempt in story.next.attempts:
        assert attempt["reused"]
        assert attempt["locator"] == story.regraded.attempt(attempt["eval"])["locator"]
    assert len(story.next.attempts) == 3


def test_the_agents_cost_is_counted_once(story):
    attempt = story.regraded.attempt("e/count/1")
    rows = list(csv.DictReader(io.StringIO(story.sheet)))

    assert (story.regraded.result["cost"], float(story.reported)) == (0, 0)
    assert (attempt["cost"], attempt["original_cost"]) == (0, TURN_COST)
    assert sum(one["cost"] for one in story.history) == story.first.result["cost"] == 5 * TURN_COST
    assert sum(float(row["cost"]) for row in rows) == 5 * TURN_COST
    assert sum(bool(row["regraded_from"]) for row in rows) == 4


def test_the_results_have_each_attempt_once_and_the_agent_does_not_look_free(story):
    (summary,) = story.next.result["experiments"]

    assert (len(story.latest), len(story.history)) == (5, 9)
    assert (summary["passed"], summary["failed"], summary["cost"]) == (1, 2, 3 * TURN_COST)


def test_an_eval_that_now_asks_something_else_keeps_its_result(story):
    original, refused = (run.attempt("e/reworded")["locator"] for run in (story.first, story.regraded))

    assert [one["locator"] for one in story.latest if one["eval"] == "e/reworded"] == [original]
    assert {one["locator"] for one in story.history if one["eval"] == "e/reworded"} == {original, refused}
    assert story.regraded.result["experiments"][0]["pass_rate"] is None


def test_originals_outlast_a_refusal_and_a_clean(story):
    assert "echo  hi" in refusal(story.regraded.attempt("e/reworded"))
    assert story.regraded.code == 1
    assert {one["locator"] for one in story.undone.attempts} == {
        one["locator"] for one in story.first.attempts
    }


def test_people_are_told_what_changed_and_what_to_do_about_the_rest(regrading):
    project = regrading.project
    regrading.evals(EVALS)
    project.run()
    regrading.switch()
    for_agent = project.cli("regrade", "--output", "agent").stdout
    regrading.switch("old")
    for_human = project.cli("regrade", "--force", "--output", "human", env={"PROVEOUT_LANG": "zh"}).stdout

    assert "Verdicts that changed: 2 of 3" in for_agent
    assert any("failed -> passed" in line and "e/count/2" in line for line in for_agent.splitlines())
    assert "1 attempt could not be replayed" in for_agent and "proveout run " in for_agent
    assert "判定有变化：2 次，共 5 次" in for_human


def test_another_agent_is_refused_and_not_suggested(regrading):
    changes = {
        "model": ("model='other'", ""),
        "flags": ("flags={'a': 1}", ""),
        "sandbox": ("", "env={'A': '1'}"),
    }
    regrading.evals(EVALS)
    for name in changes:
        regrading.experiment(name=f"y/{name}")
    first = regrading.project.run("y", "e/count/1")
    for name, change in changes.items():
        regrading.experiment(*change, name=f"y/{name}")
    regrading.switch()
    regraded = regrading.regrade()

    assert {one["experiment"]: refusal(one).partition(": ")[2] for one in regraded.attempts} == {
        "y/model": "model changed.",
        "y/flags": "flags changed.",
        "y/sandbox": "sandbox settings changed.",
    }
    assert regraded.result["regradable"] == 0
    with Client(regrading.project.root) as client:
        assert {one["locator"] for one in client.attempts()} == {one["locator"] for one in first.attempts}
    assert [one["code"] for one in regraded.warnings] == ["never-run"] * 3


def test_a_regrade_of_a_regrade_goes_back_to_the_agents_attempt(regrading):
    regrading.evals("""
@evaluation
async def talk(t):
    for n in range(pick(2, 1)):
        await t.send(f"echo {n}")
    t.log("first")
    t.succeeded()
""")
    originals = regrading.project.run("--runs", "2").attempts
    regrading.switch()
    assert [one["original_cost"] for one in regrading.regrade().attempts] == [TURN_COST] * 2
    regrading.switch("old or 'and edited'")
    again = regrading.regrade().attempts

    assert {(one["regraded_from"], one["verdict"], one["original_cost"]) for one in again} == {
        (one["locator"], "passed", 2 * TURN_COST) for one in originals
    }


def test_with_nothing_stored_it_says_so(regrading):
    regrading.evals(EVALS)
    regraded = regrading.regrade()

    assert regraded.code == 2
    assert "nothing to regrade" in json.dumps(regraded.result["error"])
