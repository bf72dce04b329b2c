"""User code that blocks, spins or exits harms only its own attempt, and no worker outlives its run."""

import signal

import psutil
import pytest

from tests.support.project import wait_until
from tests.support.suites import ECHO, suite_of

ASKS = """
    from proveout import evaluation

    @evaluation
    async def asks(t):
        assert (await t.send("hi")).text == "hi"
"""

UNRULY = """
    import asyncio
    import multiprocessing
    import os
    import sys
    import threading
    import time

    from proveout import evaluation

    with open("workers.txt", "a") as workers:
        print(os.getpid(), file=workers)

    @evaluation(timeout=1)
    async def sleeps(t):
        time.sleep(999)  # sleeps

    @evaluation(timeout=1)
    async def spins(t):
        while True: pass  # spins

    @evaluation(timeout=1)
    async def swallows(t):
        while True:
            try:
                time.sleep(999)  # swallows
            except BaseException:
                pass

    @evaluation(timeout=1)
    async def ignores(t):
        while True:
            try:
                await asyncio.sleep(999)  # ignores
            except BaseException:
                pass

    @evaluation(timeout=1)
    def in_a_thread(t):
        time.sleep(999)  # in_a_thread

    @evaluation(timeout=1)
    async def in_a_callback(t):
        asyncio.get_running_loop().call_soon(time.sleep, 999)
        await asyncio.sleep(999)

    @evaluation
    async def own_session(t):
        assert os.getsid(0) == os.getpid()
        assert sys.stdin.read() == ""

    @evaluation
    async def exits(t):
        sys.exit(0)  # exits

    @evaluation
    async def exits_hard(t):
        try:
            os._exit(0)  # exits_hard
        except BaseException:
            pass

    async def leave():
        sys.exit(3)  # exits_in_a_task

    @evaluation
    async def exits_in_a_task(t):
        await asyncio.gather(leave())

    def leave_hard():
        os._exit(1)  # exits_in_a_thread

    @evaluation
    async def exits_in_a_thread(t):
        threading.Thread(target=leave_hard).start()
        await asyncio.sleep(999)

    @evaluation
    def forks(t):
        child = multiprocessing.get_context("fork").Process(target=os._exit, args=(7,))
        child.start()
        child.join()
        assert child.exitcode == 7

    @evaluation(timeout=2.5)
    async def bystander(t):
        os.write(1, b"straight to the descriptor\\n")
        for _ in range(5):
            assert (await t.send("hi")).text == "hi"
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    files = {"evals/e.py": UNRULY, "experiments/echo.py": ECHO}
    with suite_of(tmp_path_factory.mktemp("unruly"), files, "--max-concurrency", "20") as suite:
        yield suite


@pytest.mark.parametrize("name", ["sleeps", "spins", "swallows", "ignores", "in_a_thread"])
def test_code_that_never_ends_times_out_at_its_line(suite, name):
    assert suite.outcome(name) == "timeout"
    assert suite.code_at(suite[name]["error"]["source"]).endswith(f"# {name}")


@pytest.mark.parametrize("name", ["exits", "exits_hard", "exits_in_a_task", "exits_in_a_thread"])
def test_an_exit_ends_only_its_attempt(suite, name):
    assert suite.outcome(name) == "exit-called"
    assert suite.code_at(suite[name]["error"]["source"]).endswith(f"# {name}")


def test_a_callback_that_blocks_times_its_own_attempt_out(suite):
    assert suite.outcome("in_a_callback") == "timeout"


def test_the_worker_is_out_of_the_terminals_reach(suite):
    suite.passes("own_session")


def test_a_forked_child_still_exits(suite):
    suite.passes("forks")


def test_an_attempt_is_not_charged_for_the_time_that_others_held_it_up(suite):
    suite.passes("bystander")


def test_one_worker_survives_all_of_it(suite):
    assert len((suite.project.root / "workers.txt").read_text().split()) == 1


def test_raw_output_reaches_no_terminal(suite):
    assert "descriptor" not in suite.finished.stdout + suite.finished.stderr


def test_a_blocking_agent_gets_one_warning_and_a_slow_import_gets_none(tmp_path):
    files = {
        "slow_module.py": "import time\ntime.sleep(0.5)\n",
        "experiments/blocking.py": """
            import time
            from proveout import Experiment

            async def blocking(message, ctx):
                import slow_module
                time.sleep(0.4)
                return message

            experiment = Experiment(agent=blocking, runs=4)
        """,
        "evals/e.py": ASKS,
    }
    with suite_of(tmp_path, files) as suite:
        (warning,) = suite.warnings("blocking-call")
        assert suite.code_at(warning["source"]) == "time.sleep(0.4)"
        assert "asyncio.to_thread" in warning["message"]
        assert suite.finished.result["counts"]["passed"] == 4


def test_a_plain_agent_that_times_out_is_stopped_and_keeps_what_it_reported(tmp_path):
    files = {
        "experiments/stuck.py": """
            import threading
            import time
            from proveout import Experiment

            stopped = threading.Event()

            def stuck(message, ctx):
                ctx.report(cost=0.5)
                ctx.progress("thinking")
                try:
                    while True: time.sleep(0.01)
                finally:
                    stopped.set()

            def teardown():
                assert stopped.wait(20)

            experiment = Experiment(agent=stuck, timeout=2, teardown=teardown)
        """,
        "evals/e.py": ASKS,
    }
    with suite_of(tmp_path, files) as suite:
        error = suite["asks"]["error"]
        assert (error["code"], error["progress"], suite["asks"]["cost"]) == ("timeout", ["thinking"], 0.5)
        assert suite.code_at(error["source"]).startswith("while True")
        assert suite.finished.warnings == []


def is_dead(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_run_takes_a_worker_that_holds_the_gil_and_its_children(project):
    project.write("experiments/echo.py", ECHO)
    project.write(
        "evals/e.py",
        """
        import ctypes
        import os
        import subprocess
        from proveout import evaluation

        @evaluation
        async def holds_the_gil(t):
            child = subprocess.Popen(["sleep", "120"])
            with open("pids.tmp", "w") as file:
                print(os.getpid(), child.pid, file=file)
            os.rename("pids.tmp", "pids")
            ctypes.PyDLL(None).sleep(120)
        """,
    )
    run = project.start("run")
    pids = project.root / "pids"
    wait_until(pids.exists)
    processes = [psutil.Process(int(pid)) for pid in pids.read_text().split()]
    run.send_signal(signal.SIGKILL)
    wait_until(lambda: all(map(is_dead, processes)), timeout=20)


def test_the_worker_ends_like_a_python_program(project):
    project.write("experiments/echo.py", ECHO)
    project.write(
        "evals/e.py",
        """
        import atexit
        import pathlib
        import threading
        from proveout import evaluation

        notes = open("notes.txt", "w")
        atexit.register(pathlib.Path("ended").touch)

        @evaluation
        async def writes(t):
            assert notes.write("never flushed")
            threading.Thread(target=threading.Event().wait).start()
        """,
    )
    assert project.run().code == 0
    assert (project.root / "notes.txt").read_text() == "never flushed"
    assert (project.root / "ended").exists()
