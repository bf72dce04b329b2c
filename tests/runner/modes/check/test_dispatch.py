"""A check goes through a run's dispatcher, and still keeps out of every run's way."""

import signal
import time

from tests.support.project import wait_until

EVALS = """
    async def solve(message, ctx):
        note("reference")
        await until("solve")
        return "yes"

    @evaluation(reference=solve)
    async def ask(t):
        t.check((await t.send("well?")).text, includes("yes"))
"""
EXPERIMENT = """
    async def talk(message, ctx):
        note("agent")
        await until("talk")
        return "yes"

    async def up():
        note("up")
        assert not os.environ.get("BROKEN")

    async def down():
        note("down")

    experiment = Experiment(agent=talk, {settings})
"""
HOOKS = "setup=up, teardown=down"


def outcomes(checked):
    return [
        {name: probe["outcome"] for name, probe in line["probes"].items() if name in ("reference", "idle")}
        for line in checked.lines
        if line["type"] == "eval"
    ]


def test_it_neither_waits_for_a_runs_lease_and_slot_nor_takes_them(project, write, journal):
    write("evals/e.py", EVALS)
    write("experiments/x.py", EXPERIMENT.format(settings="max_concurrency=1"))
    checking = project.start("check", "--json")
    wait_until(lambda: "reference" in journal.lines)
    running = project.start("run", "--json")
    wait_until(lambda: "agent" in journal.lines)

    journal.give("solve")
    assert outcomes(project.finish(checking)) == [{"reference": "ok", "idle": "ok"}]
    journal.give("talk")
    assert project.finish(running).verdicts == {"e/ask": "passed"}


def test_hooks_run_once_round_all_probes_and_an_eval_is_told_after_its_attempts(project, write, journal):
    write("evals/e.py", EVALS)
    write("experiments/x.py", EXPERIMENT.format(settings=HOOKS))
    journal.give("solve")
    checked = project.cli("check", "--json")

    assert journal.lines == ["up", *["reference"] * 3, "down"]
    assert [line["type"] for line in checked.lines] == [*["attempt"] * 4, "eval", "result"]
    counts = checked.result["counts"]
    assert (checked.code, counts["total"], counts["passed"], counts["failed"]) == (0, 4, 3, 1)


def test_a_failed_setup_leaves_every_probe_unknown(project, write, journal):
    write("evals/e.py", EVALS)
    write("experiments/x.py", EXPERIMENT.format(settings=HOOKS))
    checked = project.cli("check", "--json", env={"BROKEN": "1"})

    assert (checked.code, outcomes(checked)) == (1, [{"reference": "unknown", "idle": "unknown"}])
    assert journal.lines == ["up", "down"]


def test_an_interrupted_check_tears_down_and_says_nothing_of_an_unfinished_eval(project, write, journal):
    write("evals/e.py", EVALS)
    write("experiments/x.py", EXPERIMENT.format(settings=HOOKS))
    checking = project.start("check", "--json")
    wait_until(lambda: "reference" in journal.lines)
    checking.send_signal(signal.SIGINT)
    checked = project.finish(checking)

    assert (checked.code, outcomes(checked), journal.lines) == (130, [], ["up", "reference", "down"])
    assert project.cli("runs", "--json").lines == []


def test_a_run_leaves_the_teardown_of_a_slow_check_to_it(project, write, journal):
    write("evals/e.py", EVALS)
    write("experiments/x.py", EXPERIMENT.format(settings=HOOKS))
    write("experiments/y.py", EXPERIMENT.format(settings=""))
    project.env["PROVEOUT_LEASE_SECONDS"] = "3"
    checking = project.start("check", "x", "--json")
    wait_until(lambda: "reference" in journal.lines)
    # Longer than a lease, after which a check with no heartbeat would be taken for dead.
    time.sleep(4)
    journal.give("talk")

    assert project.run("y").code == 0 and "down" not in journal.lines
    journal.give("solve")
    assert project.finish(checking).code == 0 and journal.lines.count("down") == 1
