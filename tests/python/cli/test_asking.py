"""A terminal asks before a run pays again for an upgrade or a new limit."""

import shutil

import pytest

from tests.support.project import Project
from tests.support.pseudo_terminal import OnTerminal

PROMPT = "[s]top?"
EVALS = """
    from proveout import evaluation

    @evaluation(cases=[{}] * 3)
    async def ask(t, case):
        await t.send("well?")
        t.succeeded()
"""
EXPERIMENT = """
    from proveout import Experiment, Reply

    async def talk(message, ctx):
        return Reply("yes", cost={cost})

    experiment = Experiment(agent=talk, {settings})
"""


def write(project, settings, cost=0.5):
    project.write("evals/e.py", EVALS)
    project.write("experiments/x.py", EXPERIMENT.format(settings=settings, cost=cost))


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("stopped"))
    write(project, "attempt_budget=0.1")
    assert project.run().result["counts"]["errored"] == 3
    return project.root


@pytest.fixture
def raised(project, stopped):
    """Its attempt_budget stopped each stored attempt, and has been raised since."""
    shutil.copytree(stopped / ".proveout", project.root / ".proveout")
    write(project, "attempt_budget=2")
    return project


def plan(project):
    return {line["reason"] for line in project.run("--dry-run").lines if line["type"] == "plan"}


@pytest.mark.parametrize(
    ("keys", "code", "shown", "then"),
    [
        ("\nwhat\nr\n", 0, "3 passed", "unchanged"),
        ("K\n", 1, "3 results were kept across an accepted change to attempt_budget", "unchanged"),
        ("stop\n", 130, "", "attempt_budget changed"),
        ("\x03", 130, "", "attempt_budget changed"),
        ("\x04", 130, "", "attempt_budget changed"),
    ],
)
def test_it_shows_the_forecast_and_does_as_it_is_told(raised, keys, code, shown, then):
    with OnTerminal(raised, "run") as terminal:
        terminal.wait_for(PROMPT)
        assert (
            "3 stored attempts would run again, only because of a change to: attempt_budget" in terminal.text
        )
        assert "Forecast: about $1.50" in terminal.text
        terminal.type(keys)
        assert terminal.finish() == code
        assert shown in terminal.text
    assert plan(raised) == {then}


@pytest.mark.parametrize(
    ("words", "env", "settings"),
    [(["--yes"], {}, ""), ([], {"CI": "true"}, ""), ([], {}, 'model="other"')],
    ids=["yes", "in CI", "another change too"],
)
def test_it_runs_without_asking(raised, words, env, settings):
    write(raised, f"attempt_budget=2, {settings}")
    with OnTerminal(raised, "run", *words, env=env) as terminal:
        assert terminal.finish() == 0
        assert PROMPT not in terminal.written


def install(project, version):
    project.write("../site/helper/__init__.py", "")
    for old in (project.root.parent / "site").glob("*.dist-info"):
        shutil.rmtree(old)
    info = f"helper-{version}.dist-info"
    project.write(f"../site/{info}/METADATA", f"Name: helper\nVersion: {version}\n")
    project.write(f"../site/{info}/RECORD", "helper/__init__.py,,\n")
    project.env["PYTHONPATH"] = str(project.root.parent / "site")


@pytest.mark.parametrize("cost", [0.5, None])
def test_an_upgraded_package_is_asked_about_only_if_the_attempts_cost_money(project, cost):
    write(project, "", cost)
    file = project.root / "experiments/x.py"
    file.write_text(file.read_text().replace("    return", "    import helper\n    return"))
    install(project, "1.0")
    first = project.run().attempts
    install(project, "2.0")

    with OnTerminal(project, "run") as terminal:
        if cost:
            terminal.wait_for("only because of a change to: package helper")
            terminal.type("k\n")
        assert terminal.finish() == 0

    assert ("3 reused" in terminal.text) == bool(cost)
    shown = project.cli("show", first[0]["locator"]).stdout
    assert ("package helper, from 1.0 to 2.0" in shown) == bool(cost)


def test_without_a_terminal_it_runs(raised):
    assert raised.run().result["counts"]["passed"] == 3
