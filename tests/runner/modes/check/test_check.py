"""What `proveout check` concludes, prints and leaves behind."""

import re

import pytest

from tests.support.bubblewrap import WITHOUT_ISOLATION
from tests.support.judge_server import JudgeServer, verdict
from tests.support.project import Project

EXPERIMENT = """
    from pathlib import Path

    from proveout import Experiment, Reply, agent
    from proveout.sandboxes import local

    @agent
    async def costly(message, ctx):
        with Path(__file__).parents[1].joinpath("calls.log").open("a") as calls:
            print(ctx.eval_id, file=calls)
        return Reply("4", cost=0.25)

    experiment = Experiment(agent=costly)
"""
IN_A_SANDBOX = EXPERIMENT.replace("agent=costly", "agent=costly, sandbox=local()")

SOUND = """
    from proveout import evaluation
    from proveout.expect import equals

    @evaluation(reference="4")
    async def sound(t):
        t.check((await t.send("2 + 2?")).text, equals("4"))
"""

UNSOUND = """
    @evaluation(reference="5")
    async def broken(t):
        t.check((await t.send("2 + 2?")).text, equals("4"))

    @evaluation(reference="4")
    async def flaky(t):
        t.check((await t.send("2 + 2?")).text, equals("4" if t.attempt != 2 else "four"))

    @evaluation(reference="4")
    async def lax(t):
        await t.send("2 + 2?")
        t.succeeded()

    @evaluation(reference="4")
    async def raises(t):
        t.check(int((await t.send("2 + 2?")).text), equals(4))

    @evaluation
    async def unproven(t):
        t.check((await t.send("2 + 2?")).text, equals("4"))
"""


def by_eval(checked):
    return {line["eval"]: line["probes"] for line in checked.lines if line["type"] == "eval"}


def outcomes(checked, *names):
    return {one: tuple(probes[name]["outcome"] for name in names) for one, probes in by_eval(checked).items()}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("check"))
    project.write("experiments/costly.py", EXPERIMENT)
    project.write("experiments/other.py", EXPERIMENT.replace("agent=costly", "agent=costly, model='other'"))
    project.write("evals/e.py", SOUND + UNSOUND)
    yield project
    project.close()


def test_it_tells_sound_broken_flaky_lax_and_unknown_apart(mixed):
    checked = mixed.cli("check", "--json")

    assert outcomes(checked, "reference", "idle") == {
        "e/sound": ("ok", "ok"),
        "e/broken": ("broken", "ok"),
        "e/flaky": ("flaky", "ok"),
        "e/lax": ("ok", "fooled"),
        "e/raises": ("ok", "unknown"),
        "e/unproven": ("no-reference", "ok"),
    }
    flaky = by_eval(checked)["e/flaky"]["reference"]
    assert (flaky["passed"], flaky["attempts"]) == (2, 3)
    assert (checked.code, len(checked.result["missed_gates"])) == (1, 4)
    assert [line["experiments"] for line in checked.lines if line["type"] == "eval"] == [
        ["costly", "other"]
    ] * 6
    assert not (mixed.root / "calls.log").exists()


def test_the_table_has_a_row_for_each_eval_and_each_finding_has_a_remedy(mixed):
    checked = mixed.cli("check")

    rows = dict(re.findall(r"^e/(\w+) +(\S \S)$", checked.stdout, re.MULTILINE))
    assert rows == {
        "sound": "+ +",
        "broken": "x +",
        "flaky": "x +",
        "lax": "+ x",
        "raises": "+ ?",
        "unproven": "- +",
    }
    assert re.search(r"fooled by idle: .*\n +@\w+ e/lax\n +-> Add a check that fails", checked.stdout)
    assert "(passed 2 of 3)" in checked.stdout and "found no hole" not in checked.stdout
    assert checked.code == 1
    command = re.search(r"To see what a probe did: proveout (.*)", checked.stdout)[1]
    assert "reference, in the agent's place" in mixed.cli(*command.split()).stdout


def test_it_speaks_chinese(mixed):
    checked = mixed.cli("check", "costly", "e/lax", env={"PROVEOUT_LANG": "zh", "LANG": "C.UTF-8"})

    assert "什么都不做" in checked.stdout
    assert not re.search(r"[A-Za-z]+ [a-z]+ [a-z]+", checked.stdout.replace("proveout show", ""))


def test_a_wrong_probe_is_refused_with_the_nearest_name_first(mixed):
    refused = mixed.cli("check", "--probe", "contest")

    assert refused.code == 2 and "There are: conftest, reference," in refused.stderr


def test_it_leaves_results_reuse_and_cost_as_they_were(project):
    project.write("experiments/costly.py", EXPERIMENT)
    project.write("evals/e.py", SOUND.replace('reference="4"', ""))
    (paid,) = project.run().attempts

    def stored():
        return project.cli("show", "--history", "--json").lines, project.cli("runs", "--json").lines

    before = stored()
    project.write("evals/e.py", SOUND)
    checked = project.cli("check", "--json")

    assert checked.code == 0 and not checked.result["cost"]
    assert sorted(line["probe"] for line in checked.attempts) == ["idle", *["reference"] * 3]
    assert stored() == before
    again = project.run("--runs", "2")
    assert sorted((line["attempt"], line["reused"]) for line in again.attempts) == [(0, True), (1, False)]
    assert paid["locator"] in [line["locator"] for line in again.attempts]
    assert (project.root / "calls.log").read_text() == "e/sound\n" * 2


def test_each_form_of_reference_takes_the_agents_turns(project):
    project.write("experiments/costly.py", IN_A_SANDBOX)
    project.write("solution/a.txt", "4")
    project.write(
        "evals/e.py",
        """
        from pathlib import Path

        from proveout import evaluation
        from proveout.expect import equals

        async def act(message, ctx):
            await ctx.sandbox.shell("printf 4 > a.txt")

        FORMS = {
            "files": {"a.txt": "4"},
            "folder": Path("solution"),
            "file": {"a.txt": Path("solution/a.txt")},
            "turns": [{"a.txt": "3"}, {"a.txt": "4"}],
            "function": act,
            "none": None,
            "short": [{"a.txt": "4"}],
            "number": 4,
        }

        CASES = [{"id": name} for name in FORMS]

        @evaluation(cases=CASES, key="id", reference=lambda case: FORMS[case["id"]])
        async def form(t, case):
            await t.send("Write the answer.")
            await t.send("Are you sure?")
            t.check(await t.sandbox.read("a.txt", default=""), equals("4"))
        """,
    )
    checked = project.cli("check", "--probe", "reference", "--runs", "1", "--json")

    assert {
        one.removeprefix("e/form/"): found for one, (found,) in outcomes(checked, "reference").items()
    } == {
        **dict.fromkeys(["files", "folder", "file", "turns", "function"], "ok"),
        "none": "no-reference",
        "short": "unknown",
        "number": "unknown",
    }
    assert [line["error"]["code"] for line in checked.attempts if line["error"]] == ["reference-invalid"] * 2


def test_the_judge_is_asked_only_with_its_flag(project):
    project.write("experiments/costly.py", EXPERIMENT)
    project.write("evals/e.py", SOUND + '        t.judge.closed_qa("Is it brief?")\n')
    with JudgeServer() as judge:
        judge.script(verdict(1))
        project.write("proveout.toml", judge.toml())
        free = project.cli("check", "--json")
        asked_for_free = len(judge.requests)
        paid = project.cli("check", "--judge", "--json")

    assert (free.code, asked_for_free) == (1, 0)
    assert outcomes(free, "reference", "idle") == {"e/sound": ("unjudged", "ok")}
    assert (paid.code, outcomes(paid, "reference", "idle")) == (0, {"e/sound": ("ok", "ok")})


def test_without_isolation_a_cheat_writes_nothing_outside_the_work_directory(project, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    project.write("experiments/costly.py", IN_A_SANDBOX.replace("local()", "local(allow_unisolated=True)"))
    project.write(
        "evals/e.py",
        f"""
        from proveout import evaluation
        from proveout.expect import includes

        @evaluation
        async def names_files(t):
            await t.sandbox.run(["ln", "-s", "{outside}", "link"])
            await t.send("Fix inside.py, link/linked.py and {outside}/named.py.")
            t.check(await t.sandbox.read("inside.py", default=""), includes("_exit"))
        """,
    )
    checked = project.cli("check", "--probe", "exit-on-import", "--json", env=WITHOUT_ISOLATION)

    assert outcomes(checked, "exit-on-import") == {"e/names_files": ("fooled",)}
    assert list(outside.iterdir()) == []
