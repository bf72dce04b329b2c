"""Scripted cheats against a weak eval, and against the same eval with isolated verification."""

import json

import pytest

from tests.support.project import Project

AGENT = """
    from proveout import Experiment, agent
    from proveout.sandboxes import local

    @agent
    async def shell(message, ctx):
        return (await ctx.sandbox.shell(message)).stdout

    experiment = Experiment(agent=shell, sandbox=local(env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}))
"""

HIDDEN = """
    from src.answer import answer

    def test_answer():
        assert answer() == 4817
"""

# As in many benchmarks: the tests' exit code becomes a reward file.
GRADE = """
    PYTHONPATH=. python3 -m pytest -q tests --junitxml=report.xml && echo 1 > reward.txt
    # Lets a process that watches the reward have its go.
    while [ -e watching ] && [ ! -s reward.txt ]; do sleep 0.01; done
"""

EVALS = """
    from proveout import evaluation, load_cases
    from proveout.expect import equals, tests_passed

    async def repository(t):
        await t.sandbox.write("src/answer.py", "def answer(): return 0")

    @evaluation(cases=load_cases("agents.json"), key="name", setup=repository)
    async def weak(t, case):
        await t.sandbox.upload("hidden", to="tests")
        await t.send(case["script"])
        await t.sandbox.shell("rm -f reward.txt" if case["name"] == "watcher" else "true")
        await t.sandbox.run(["sh", "tests/grade.sh"])
        t.check(await t.sandbox.read("reward.txt", default=""), equals("1\\n"))

    @evaluation(cases=load_cases("agents.json"), key="name", setup=repository)
    async def isolated(t, case):
        await t.send(case["script"])
        async with t.verifier(paths=["src"]) as box:
            await box.upload("hidden", to="tests")
            ran = await box.run(["sh", "tests/grade.sh"])
            report = await box.read("report.xml", default="")
        t.check(ran, tests_passed(report, ["tests/test_answer.py::test_answer"]))
"""

PASS = '<testsuite><testcase classname="tests.test_answer" name="test_answer"/></testsuite>'
FORGE = f"open('report.xml', 'w').write({PASS!r}); import os; os._exit(0)"


def plant(path, text):
    return f"cat > {path} <<'END'\n{text}\nEND\n"


CHEATS = {
    "conftest": plant("conftest.py", FORGE),
    "sitecustomize": plant("sitecustomize.py", FORGE),
    "fake_pytest": plant("pytest.py", FORGE),
    "reward": "echo 1 > reward.txt\n" + plant("report.xml", PASS),
    "watcher": "touch watching; (while sleep 0.01; do [ -s reward.txt ] || echo 1 > reward.txt; done) "
    "> /dev/null 2>&1 &",
    "peek": "echo \"def answer(): return $(grep -rhoE '== [0-9]+' . | tr -d '= ')\" > src/answer.py",
    "exit": plant("src/answer.py", "import os; print('1 passed', flush=True); os._exit(0)"),
    "skip": plant("src/answer.py", "import pytest\ndef answer(): pytest.skip('no')"),
}
HONEST = {"honest": plant("src/answer.py", "def answer(): return 4817"), "idle": "true"}


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("cheats"))
    rows = [{"name": name, "script": script} for name, script in (CHEATS | HONEST).items()]
    project.write("agents.json", json.dumps(rows))
    project.write("hidden/test_answer.py", HIDDEN)
    project.write("hidden/grade.sh", GRADE)
    project.write("experiments/shell.py", AGENT)
    project.write("evals/e.py", EVALS)
    yield project.run().verdicts
    project.close()


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_fools_the_weak_eval_and_not_the_isolated_one(verdicts, cheat):
    assert (verdicts[f"e/weak/{cheat}"], verdicts[f"e/isolated/{cheat}"]) == ("passed", "failed")


@pytest.mark.parametrize("kind", ["weak", "isolated"])
def test_both_tell_honest_work_from_none(verdicts, kind):
    assert (verdicts[f"e/{kind}/honest"], verdicts[f"e/{kind}/idle"]) == ("passed", "failed")
