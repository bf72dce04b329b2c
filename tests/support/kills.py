"""Kills a run with SIGKILL at a chosen moment, and checks what the promises say of the aftermath."""

import json
import sqlite3
import subprocess
import time
from pathlib import Path

from tests.support.leftovers import leftovers
from tests.support.project import Project, wait_until

CASES = 40

EVALS = f"""
    from proveout import evaluation
    from proveout.expect import equals

    @evaluation(cases=[{{}}] * {CASES})
    async def work(t, case):
        await t.send("go")
        t.check(await t.sandbox.read("out"), equals(t.eval_id))
"""

EXPERIMENT = """
    import os
    from proveout import Experiment
    from proveout.sandboxes import local

    async def work(message, ctx):
        with open(os.environ["CALLS"], "a") as calls:
            calls.write(ctx.eval_id + "\\n")
        await ctx.sandbox.write("out", ctx.eval_id)
        # Leaves a process behind that can be known by its command line.
        await ctx.sandbox.shell(f"(setsid sh -c 'sleep 999; :' {os.environ['TMPDIR']} &); sleep 0.05")
        return "done"

    experiment = Experiment(agent=work, sandbox=local(), max_concurrency=8)
"""


def make_project(folder):
    project = Project(folder / "project")
    (folder / "t").mkdir(parents=True)
    project.env |= {"TMPDIR": str(folder / "t"), "CALLS": str(folder / "calls")}
    project.write("evals/e.py", EVALS)
    project.write("experiments/x.py", EXPERIMENT)
    Path(project.env["CALLS"]).touch()
    return project


def whole_run_seconds(folder):
    began = time.monotonic()
    assert make_project(folder).run().code == 0
    return time.monotonic() - began


def kill_and_resume(folder, after):
    """Returns how many results were announced before the kill, and how many attempts then ran again."""
    project, output = make_project(folder), folder / "output"
    with output.open("w") as stdout:
        process = project.start("run", "--json", stdout=stdout, stderr=subprocess.DEVNULL)
    time.sleep(after)
    process.kill()
    process.wait()
    lines = [json.loads(line) for line in output.read_text().split("\n")[:-1]]
    announced = {line["eval"]: line["locator"] for line in lines if line["type"] == "attempt"}

    wait_until(lambda: not leftovers(folder / "t"))
    resumed = project.run()

    assert resumed.code == 0, resumed
    assert len(resumed.attempts) == CASES
    assert (
        announced.items()
        <= {line["eval"]: line["locator"] for line in resumed.attempts if line["reused"]}.items()
    )
    calls = Path(project.env["CALLS"]).read_text().split()
    assert all(calls.count(eval_id) == 1 for eval_id in announced)
    store = sqlite3.connect(project.root / ".proveout" / "results.db")
    assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert store.execute("SELECT count(*) FROM attempts").fetchall() == [(CASES,)]
    store.close()
    return len(announced), len(calls) - CASES
