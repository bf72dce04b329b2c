"""`proveout accept` keeps stored results across the named change, and across nothing else."""

import json

import pytest

from proveout.client import Client, ClientError
from tests.support.viewing import fetch, viewer

EXPERIMENT = """
    async def talk(message, ctx):
        note(ctx.eval_id)
        if ctx.eval_id.endswith("/1") and ctx.flags["hangs"]:
            await asyncio.sleep(600)
        return Reply(open("prompt.txt").read(), cost=0.5)

    experiment = Experiment(agent=talk, model="{model}", flags={{"hangs": {hangs}}}, {settings})
"""


@pytest.fixture
def experiment(project, write, echo_evals):
    def write_experiment(model="m", settings="", name="x", hangs=False):
        write(f"experiments/{name}.py", EXPERIMENT.format(model=model, settings=settings, hangs=hangs))

    echo_evals(2)
    project.write("prompt.txt", "yes")
    write_experiment()
    return write_experiment


@pytest.fixture
def client(project, experiment):
    with Client(project.root) as client:
        yield client


def run(client, *selection, **options):
    return client.wait(client.start(*selection, **options))


def reasons(client, *selection, **options):
    lines = client.watch(client.start(*selection, dry_run=True, **options))
    return [line["reason"] for line in lines if line["type"] == "plan"]


def names(changes):
    return {change["change"]: change["attempts"] for change in changes}


def test_the_command_lists_changes_then_keeps_results_and_says_so(project, experiment, journal, results):
    project.env["PROVEOUT_RESULTS"] = results
    first = project.run()
    project.write("prompt.txt", "yes!")

    listed = project.cli("accept")
    accepted = project.cli("accept", "file prompt.txt", "--json")
    second = project.run()

    assert "file prompt.txt: 2 attempts, $1.00 (x)" in listed.stdout
    assert "proveout accept 'file prompt.txt'" in listed.stdout
    change = {"change": "file prompt.txt", "experiments": ["x"], "attempts": 2, "cost": 1.0}
    assert json.loads(accepted.stdout) == {"accepted": [change], "remaining": [], "kept": 2}
    assert len(journal.lines) == 2
    assert {line["locator"] for line in second.attempts} == {line["locator"] for line in first.attempts}
    assert [[one["change"] for one in line["accepted"]] for line in second.attempts] == [
        ["file prompt.txt"]
    ] * 2
    assert second.result["experiments"][0]["accepted_changes"] == ["file prompt.txt"]
    assert "2 results were kept across an accepted change to file prompt.txt" in project.cli("show").stdout
    assert "file prompt.txt" in project.cli("show", second.attempts[0]["locator"]).stdout
    with viewer(project) as url:
        page = fetch(url, f"/attempt?id={second.attempts[0]['locator']}")[2].decode()
    assert "Accepted changes</dt><dd>file prompt.txt" in page


def test_another_change_or_a_later_one_still_runs_and_an_undone_one_does_not(project, client, experiment):
    run(client)
    project.write("prompt.txt", "yes!")
    experiment(model="n")
    assert names(client.accept()["remaining"]) == {"file prompt.txt": 2, "model": 2}

    partly = client.accept("model")
    assert (partly["kept"], names(partly["remaining"])) == (0, {"file prompt.txt": 2})
    assert reasons(client) == ["file prompt.txt changed"] * 2

    assert client.accept("file prompt.txt")["kept"] == 2
    assert reasons(client) == ["unchanged"] * 2
    assert client.accept("file prompt.txt") == {"accepted": [], "remaining": [], "kept": 0}

    experiment(model="o")
    assert reasons(client) == ["model changed"] * 2

    experiment(model="m")
    project.write("prompt.txt", "yes")
    assert run(client)["counts"]["reused"] == 2
    experiment(model="n")
    assert run(client)["counts"]["reused"] == 2


def test_it_revives_no_attempt_that_had_another_value(project, client, experiment):
    run(client)
    project.write("prompt.txt", "no")
    experiment(model="n")
    run(client)
    experiment(model="o")
    client.accept("model")
    assert run(client)["counts"]["reused"] == 2

    project.write("prompt.txt", "yes")

    assert reasons(client) == ["file prompt.txt changed"] * 2


def test_only_the_selection_is_accepted_and_show_and_compare_agree(project, client, experiment):
    experiment(name="y")
    run(client)
    for name in "xy":
        experiment(model="n", name=name)
    run(client, (), "e/ask/0")
    assert [one["outdated"] for one in client.summaries()] == [1, 1]

    assert names(client.accept("model", "x", "e/ask/1")["accepted"]) == {"model": 1}

    assert reasons(client) == ["unchanged"] * 3 + ["model changed"]
    assert [(one["outdated"], one["accepted"]) for one in client.summaries()] == [(0, 1), (1, 0)]
    assert client.compare("x", "y")["changed"] == ["model"]
    client.accept("model")
    assert client.compare("x", "y")["changed"] == []


def test_a_regrade_replays_an_agent_only_once_its_change_is_accepted(project, client, experiment, journal):
    run(client)
    evals = project.root / "evals/e.py"
    evals.write_text(evals.read_text().replace('includes("yes")', 'includes("y")'))
    run(client, regrade=True)
    evals.write_text(evals.read_text().replace('includes("y")', 'includes("z")'))
    project.write("prompt.txt", "yes!")
    experiment(model="n")
    assert run(client, regrade=True)["counts"]["errored"] == 2

    client.accept(["model", "file prompt.txt"])

    assert run(client, regrade=True)["counts"]["failed"] == 2
    assert run(client)["counts"]["reused"] == len(journal.lines) == 2
    assert client.summaries()[0]["accepted_changes"] == ["file prompt.txt", "model"]


@pytest.mark.parametrize(
    ("name", "values", "code"),
    [("timeout", (3, 4, 5), "timeout"), ("attempt_budget", (0.1, 1, 2), "attempt-budget-spent")],
)
def test_a_higher_limit_is_accepted_with_the_attempts_that_the_old_one_stopped(
    client, experiment, name, values, code
):
    def limit(step):
        experiment(settings=f"{name}={values[step]}", hangs=name == "timeout")

    limit(0)
    run(client)
    limit(1)
    assert reasons(client) == [f"{name} changed"] * 2

    assert client.accept(name)["kept"] == 2

    assert run(client)["counts"]["reused"] == 2
    assert list(client.attempts())[1]["error"]["code"] == code
    limit(2)
    assert reasons(client) == [f"{name} changed"] * 2


def test_it_needs_no_results_and_no_agent_of_an_experiment_that_has_none(client, experiment, write):
    assert client.accept("package absent") == {"accepted": [], "remaining": [], "kept": 0}
    run(client)
    experiment(model="n")
    missing = 'codex(binary="/no/such/codex"), model="m", sandbox=local()'
    write("experiments/y.py", f"from proveout.agents import codex\nexperiment = Experiment({missing})")

    assert client.accept("model")["kept"] == 2


def test_a_wrong_name_accepts_nothing_and_names_the_changes(client, experiment):
    run(client)
    experiment(model="n")

    with pytest.raises(ClientError, match=r"depends on 'modle'.*These have changed: 'model'") as refusal:
        client.accept(["model", "modle"])

    assert refusal.value.code == "change-not-found"
    assert reasons(client) == ["model changed"] * 2
