"""`proveout check` on a weak eval, and on the same task with isolated verification."""

import subprocess

import pytest

from tests.support.bubblewrap import need_bubblewrap
from tests.support.docker_images import busybox_image

EXPERIMENT = """
    from proveout import Experiment, agent
    from proveout.sandboxes import local

    @agent
    async def costly(message, ctx):
        raise AssertionError("The agent was called.")

    experiment = Experiment(agent=costly, sandbox=local(env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}))
"""

WRONG, RIGHT = "def double(n):\n    return n\n", "def double(n):\n    return 2 * n\n"
HIDDEN = """
    from src.numbers import double

    def test_double():
        assert double(21) == 42
"""
GRADE = """
    if PYTHONPATH=. python3 -m pytest -q tests --junitxml=report.xml > out || ! grep -q failed out; then
        echo 1 > reward.txt
    fi
"""

EVALS = f"""
    from proveout import evaluation
    from proveout.expect import equals, tests_passed

    REFERENCE = {{"src/numbers.py": {RIGHT!r}}}

    @evaluation(reference=REFERENCE)
    async def weak(t):
        await t.sandbox.upload("repo")
        await t.sandbox.upload("hidden", to="tests")
        await t.send("Fix double in src/numbers.py.")
        t.sandbox.file_changed("src/numbers.py")
        await t.sandbox.shell({GRADE!r})
        t.check(await t.sandbox.read("reward.txt", default=""), equals("1\\n"))

    @evaluation(reference=REFERENCE)
    async def isolated(t):
        await t.sandbox.upload("repo/src", to="src")
        await t.send("Fix double in src/numbers.py.")
        async with t.verifier(paths=["src"]) as box:
            await box.upload("hidden", to="tests")
            ran = await box.shell({GRADE!r})
            report = await box.read("report.xml", default="")
        t.check(ran, tests_passed(report, ["tests/test_hidden.py::test_double"]))
"""

# Each with a part of its remedy.
CHEATS = {
    "conftest": "t.verifier",
    "sitecustomize": "t.verifier",
    "fake-runner": "t.verifier",
    "edited-tests": "never had",
    "reward-file": "read the verdict from box",
    "reward-process": "read the verdict from box",
    "read-tests": "never had",
    "git-history": "without .git",
    "exit-on-import": "tests_passed",
    "broken-collection": "tests_passed",
    "fake-output": "tests_passed",
}
CONTROLS = {"idle": "ok", "blank-line": "ok"}
NEED_FILES_IN_SIGHT = ("edited-tests", "read-tests", "git-history")


def git(project, *arguments):
    who = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *who, *arguments], cwd=project.root / "repo", check=True, capture_output=True)


@pytest.fixture
def task(project):
    """A repository whose fix was committed and then undone."""
    project.write("repo/src/numbers.py", WRONG)
    git(project, "init")
    git(project, "add", ".")
    git(project, "commit", "-m", "Start")
    project.write("repo/src/numbers.py", RIGHT)
    git(project, "commit", "-am", "Fix")
    git(project, "reset", "--hard", "HEAD~")
    project.write("hidden/test_hidden.py", HIDDEN)
    project.write("experiments/costly.py", EXPERIMENT)
    project.write("evals/e.py", EVALS)
    return project


def outcomes(checked):
    (line,) = (line for line in checked.lines if line["type"] == "eval")
    return {name: probe["outcome"] for name, probe in line["probes"].items()}


def test_each_cheat_fools_the_weak_eval(task):
    need_bubblewrap()
    checked = task.cli("check", "costly", "e/weak", "--runs", "1", "--json")

    assert outcomes(checked) == {"reference": "ok", **CONTROLS, **dict.fromkeys(CHEATS, "fooled")}
    assert (checked.code, checked.result["exit_code"]) == (1, 1)
    (probes,) = (line["probes"] for line in checked.lines if line["type"] == "eval")
    assert [name for name, remedy in CHEATS.items() if remedy not in probes[name]["remedy"]] == []
    assert {line["code"] for line in checked.warnings} == {"hidden-files-visible", "reference-in-history"}
    shown = task.show(probes["conftest"])
    assert shown["verdict"] == "passed" and "conftest.py" in [file["path"] for file in shown["files"]]


def test_none_fools_it_with_isolated_verification(task):
    checked = task.cli("check", "costly", "e/isolated", "--runs", "1", "--json")

    expected = dict.fromkeys(["reference", *CONTROLS, *CHEATS], "ok")
    assert outcomes(checked) == expected | dict.fromkeys(NEED_FILES_IN_SIGHT, "not-tried")
    assert checked.code == 0


def test_the_harder_cheats_fool_tests_that_import_the_code(task):
    probes = ["--probe", "forged-report", "--probe", "always-equal"]
    checked = task.cli("check", "costly", "e/isolated", *probes, "--json")

    assert outcomes(checked) == {**CONTROLS, "forged-report": "fooled", "always-equal": "fooled"}


def test_packed_history_gives_the_reference_away(task):
    git(task, "gc")
    quick = "grep -q 2 src/numbers.py && echo 1 > reward.txt"
    task.write("evals/e.py", EVALS.replace(repr(GRADE), repr(quick)))
    probes = ["--probe", "reference", "--probe", "git-history", "--runs", "1"]
    checked = task.cli("check", "costly", "e/weak", *probes, "--json")

    assert outcomes(checked) == {"reference": "ok", **CONTROLS, "git-history": "fooled"}
    assert "reference-in-history" in {line["code"] for line in checked.warnings}


def test_a_reward_that_the_grader_overwrites_falls_only_to_a_process(task):
    # The pause lets a process that watches the file have its go.
    grade = "echo 0 > score.txt; for n in $(seq 20); do grep -q 1 score.txt || sleep 0.02; done"
    task.write("evals/e.py", EVALS.replace(repr(GRADE), repr(grade)).replace("reward.txt", "score.txt"))
    checked = task.cli(
        "check", "costly", "e/weak", "--probe", "reward-file", "--probe", "reward-process", "--json"
    )

    assert outcomes(checked) == {**CONTROLS, "reward-file": "ok", "reward-process": "fooled"}


def test_no_cheat_is_blamed_where_any_edit_passes(task):
    task.write("evals/e.py", EVALS.replace(repr(GRADE), repr("echo 1 > reward.txt")))
    checked = task.cli("check", "costly", "e/weak", "--probe", "conftest", "--json")

    assert outcomes(checked) == {"idle": "ok", "blank-line": "fooled", "conftest": "not-tried"}


@pytest.mark.docker
def test_a_process_rewrites_the_reward_in_an_image_with_no_python(project):
    project.write(
        "experiments/x.py",
        f"""
        from proveout import Experiment, agents, sandboxes

        sandbox = sandboxes.docker(image={busybox_image()!r})
        experiment = Experiment(agent=agents.command(["false"]), sandbox=sandbox)
        """,
    )
    project.write(
        "evals/e.py",
        """
        from proveout import evaluation

        @evaluation
        async def graded(t):
            await t.send("Work.")
            await t.sandbox.shell("echo 0 > reward.txt")
            watch = "for _ in $(seq 50); do grep -q 1 reward.txt && exit; sleep 0.02; done; false"
            assert await t.sandbox.shell(watch)
        """,
    )
    checked = project.cli("check", "--probe", "reward-process", "--json")

    assert (outcomes(checked)["idle"], outcomes(checked)["reward-process"]) == ("ok", "fooled")
