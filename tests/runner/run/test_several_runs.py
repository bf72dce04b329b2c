import contextlib
import random
import signal
import sqlite3

import psutil

from tests.support.kills import kill_and_resume, whole_run_seconds
from tests.support.project import wait_until


def test_three_runs_share_the_work_and_each_ends_with_all_results(project, write, journal, echo_evals):
    echo_evals(20)
    write(
        "experiments/x.py",
        """
        async def talk(message, ctx):
            note(os.getpid(), ctx.eval_id, ctx.attempt)
            await until("go")
            return "yes"

        experiment = Experiment(agent=talk, runs=2)
        """,
    )
    processes = [project.start("run", "--json", "--max-concurrency", "3") for _ in range(3)]
    wait_until(lambda: len({line.split()[0] for line in journal.lines}) == 3)
    journal.give("go")
    runs = [project.finish(process) for process in processes]

    calls = [line.split(maxsplit=1)[1] for line in journal.lines]
    assert len(calls) == len(set(calls)) == 40
    assert [(run.code, len(run.attempts)) for run in runs] == [(0, 40)] * 3
    assert len({frozenset(line["locator"] for line in run.attempts) for run in runs}) == 1


def test_max_concurrency_of_one_is_a_critical_section_across_runs(project, write, journal, echo_evals):
    echo_evals(12)
    write(
        "experiments/x.py",
        """
        async def talk(message, ctx):
            note("in")
            await until("go")
            await asyncio.sleep(0.05)
            note("out")
            return "yes"

        note("loaded")
        experiment = Experiment(agent=talk, max_concurrency=1)
        """,
    )
    # Different evals, so that only the limit keeps them apart.
    shares = [[f"e/ask/{case}" for case in range(first, 12, 3)] for first in range(3)]
    processes = [project.start("run", "x", *share, "--json") for share in shares]
    wait_until(lambda: journal.lines.count("loaded") == 3)
    journal.give("go")

    assert [project.finish(process).code for process in processes] == [0] * 3
    assert [line for line in journal.lines if line != "loaded"] == ["in", "out"] * 12


def test_a_stalled_run_loses_its_lease_and_cannot_commit(project, write, journal, echo_evals):
    echo_evals(1)
    write(
        "experiments/x.py",
        """
        async def talk(message, ctx):
            note("called")
            await until(str(os.getppid()))
            return "yes"

        experiment = Experiment(agent=talk)
        """,
    )
    project.env["PROVEOUT_LEASE_SECONDS"] = "3"
    stalled = project.start("run", "--json")
    wait_until(lambda: journal.lines)
    stop_outside_a_transaction(stalled, project.root / ".proveout" / "results.db")

    taking = project.start("run", "--json")
    journal.give(str(taking.pid))
    taker = project.finish(taking)
    journal.give(str(stalled.pid))
    stalled.send_signal(signal.SIGCONT)
    woken = project.finish(stalled)

    assert [warning["code"] for warning in taker.warnings] == ["lock-taken-over"]
    assert [warning["code"] for warning in woken.warnings] == ["lease-lost"]
    assert [(line["locator"], line["reused"]) for line in woken.attempts] == [
        (taker.attempts[0]["locator"], True)
    ]
    assert len(project.cli("show", "--history", "--json").attempts) == 1


def stop_outside_a_transaction(process, database):
    with contextlib.closing(sqlite3.connect(database, timeout=30, isolation_level=None)) as store:
        store.execute("BEGIN IMMEDIATE")
        process.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


def test_a_dead_runs_lease_is_taken_over_at_once(project, write, journal, echo_evals):
    echo_evals(1)
    write(
        "experiments/x.py",
        """
        async def talk(message, ctx):
            note("called")
            await until("go")
            return "yes"

        experiment = Experiment(agent=talk, max_concurrency=1)
        """,
    )
    project.env["PROVEOUT_LEASE_SECONDS"] = "9999"
    doomed = project.start("run")
    wait_until(lambda: journal.lines)
    doomed.kill()
    doomed.wait()
    journal.give("go")

    run = project.run()

    assert (run.code, [warning["code"] for warning in run.warnings]) == (0, ["lock-taken-over"])


def test_kill_9_at_any_moment_loses_nothing_and_leaves_nothing(tmp_path_factory):
    seconds, moments = whole_run_seconds(tmp_path_factory.mktemp("k")), random.Random(9)

    for fifth in range(5):
        kill_and_resume(tmp_path_factory.mktemp("k"), after=seconds * (fifth + moments.random()) / 5)
