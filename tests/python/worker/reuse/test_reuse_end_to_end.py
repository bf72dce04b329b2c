"""Reuse through the real command line, counted by the calls that reach the agent."""

import shutil

import pytest

EVALS = """
    import functools
    from pathlib import Path

    from proveout import evaluation, load_cases
    from proveout.expect import includes

    @functools.cache
    def greeting():
        return Path("greeting.txt").read_text()

    @evaluation(tags=["smoke"])
    async def greet(t):
        t.check((await t.send(greeting())).text, includes("hello"))

    @evaluation(cases=load_cases("cases.csv"), key="id")
    async def rows(t, case):
        t.check((await t.send(case["q"])).text, includes(case["q"]))
"""
EXPERIMENT = """
    import os

    from proveout import Experiment, agent

    RUNS = 2

    @agent
    def echo(message, ctx):
        assert os.environ["MY_API_KEY"]
        with open("calls.log", "a") as log:
            log.write(f"{ctx.eval_id}\\n")
        return message

    experiment = Experiment(agent=echo, model="small", runs=RUNS)
"""
ALL = ["a/greet", "a/rows/x", "a/rows/y"]


@pytest.fixture
def ran(project):
    project.write("evals/a.py", EVALS)
    project.write("experiments/x.py", EXPERIMENT)
    project.write("cases.csv", "id,q\nx,first\ny,second\n")
    project.write("greeting.txt", "hello")
    project.write(".env", "MY_API_KEY=first-key-0123456789\n")
    assert calls(project) == sorted(ALL * 2)
    return project


def calls(project, *args):
    log = project.write("calls.log", "")
    finished = project.run(*args)
    assert finished.code == 0, finished
    return sorted(log.read_text().split())


def edit(project, path, old, new):
    text = (project.root / path).read_text()
    assert old in text
    (project.root / path).write_text(text.replace(old, new))


def reasons(project):
    """By eval, why its attempts would run."""
    plan = [line for line in project.run("--dry-run").lines if line["type"] == "plan"]
    assert len(plan) == 6
    return {line["eval"]: line["reason"] for line in plan if line["action"] == "run"}


def test_harmless_edits_a_new_key_and_a_new_place_reuse_everything(ran, tmp_path):
    edit(ran, "evals/a.py", '@evaluation(tags=["smoke"])', "# Says hello.\n@evaluation(timeout=500)")
    edit(ran, "experiments/x.py", "runs=RUNS", "runs=RUNS, budget=9.0, max_concurrency=1, timeout=400")
    edit(ran, ".env", "first-key", "second-key")
    ran.write("cases.csv", "q;id\r\nsecond;y\r\nfirst;x\r\n")
    ran.root = shutil.move(ran.root, tmp_path / "moved")
    assert calls(ran) == []
    assert not list(ran.root.rglob("__pycache__"))


def test_more_runs_and_more_rows_run_only_what_is_new(ran):
    edit(ran, "experiments/x.py", "RUNS = 2", "RUNS = 3")
    assert calls(ran) == ALL
    edit(ran, "cases.csv", "x,first", "new,zeroth\nx,first")
    assert calls(ran) == ["a/rows/new"] * 3


def test_an_edit_reruns_only_its_own_evals_and_a_dry_run_says_why(ran):
    edit(ran, "greeting.txt", "hello", "hello!")
    edit(ran, "cases.csv", "second", "2nd")
    why = reasons(ran)
    assert why.keys() == {"a/greet", "a/rows/y"}
    assert "greeting.txt" in why["a/greet"]
    assert "case" in why["a/rows/y"] or "row" in why["a/rows/y"]
    assert calls(ran) == ["a/greet", "a/greet", "a/rows/y", "a/rows/y"]
    edit(ran, "evals/a.py", 'includes("hello")', 'includes("hell")')
    assert reasons(ran) == {"a/greet": "eval code changed"}


def test_a_change_to_the_experiment_reruns_all_and_names_only_what_changed(ran):
    edit(ran, "experiments/x.py", "small", "large")
    assert reasons(ran) == dict.fromkeys(ALL, "model changed")
    edit(ran, "experiments/x.py", "large", "small")
    edit(ran, "experiments/x.py", "return message", "return message + '.'")
    assert reasons(ran) == dict.fromkeys(ALL, "agent code changed")
    assert calls(ran) == sorted(ALL * 2)


def test_an_uploaded_folder_and_the_agent_s_own_files_count(project):
    project.write("fixture/a.txt", "a")
    project.write("system.txt", "Be brief.")
    project.write(
        "evals/a.py",
        """
        from proveout import evaluation

        @evaluation
        async def uploads(t):
            await t.sandbox.upload("fixture")
            await t.sandbox.write("made.txt", "made")
            await t.sandbox.download("made.txt", "out/made.txt")
            assert open("out/made.txt").read() == "made"

        @evaluation
        async def asks(t):
            await t.send("Hello")
            t.succeeded()
        """,
    )
    project.write(
        "experiments/x.py",
        """
        from proveout import Experiment
        from proveout.sandboxes import local

        experiment = Experiment(agent=lambda message: open("system.txt").read(), sandbox=local())
        """,
    )

    def fresh():
        finished = project.run()
        assert finished.code == 0, finished
        return {line["eval"] for line in finished.attempts if not line["reused"]}

    assert fresh() == {"a/uploads", "a/asks"}
    shutil.rmtree(project.root / "out")
    project.write("system.txt", "Be kind.")
    assert fresh() == {"a/asks"}
    project.write("fixture/b.txt", "b")
    assert fresh() == {"a/uploads"}
