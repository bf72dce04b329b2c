"""Runs that a signal, or output that cannot be written, cuts short."""

import json
import os
import signal
import subprocess
from xml.etree import ElementTree

import psutil
import pytest

from proveout import Client
from tests.support.project import wait_until


@pytest.fixture
def sandboxed(echo):
    """A project with one eval that passes at once, and one that sleeps in its sandbox."""
    source = (echo.root / "experiments/echo.py").read_text()
    echo.write(
        "experiments/echo.py",
        "from proveout.sandboxes import local\n"
        + source.replace("agent=echo", "agent=echo, sandbox=local()"),
    )
    echo.write(
        "evals/slow.py",
        """
        from proveout import evaluation


        @evaluation
        async def sleeps(t):
            await t.sandbox.run(["sleep", "600"])
        """,
    )
    return echo


def family_once_asleep(process):
    def family():
        members = psutil.Process(process.pid).children(recursive=True)
        for member in members:
            try:
                if member.cmdline() == ["sleep", "600"]:
                    return members
            except psutil.Error:
                continue
        return None

    return wait_until(family)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda each: each.name)
def test_a_signal_keeps_what_finished_and_destroys_the_rest(sandboxed, number):
    process = sandboxed.start("run", "echo", "quick/good", "slow", "--json", "--junit", "report.xml")
    while json.loads(process.stdout.readline())["type"] != "attempt":
        pass
    family = family_once_asleep(process)
    process.send_signal(number)
    run = sandboxed.finish(process)

    assert (run.code, run.stderr, run.result["completion"]) == (130, "", "interrupted")
    assert run.result["counts"]["passed"] == 1
    assert not any(map(is_alive, family))
    names = [case.get("name") for case in ElementTree.parse(sandboxed.root / "report.xml").iter("testcase")]
    assert names == ["quick/good", "run"]


def test_a_signal_while_the_project_loads_ends_the_run(echo):
    echo.write("evals/heavy.py", "import os, time\nos.mkdir('loading')\ntime.sleep(600)")
    process = echo.start("run", "--json")
    wait_until((echo.root / "loading").exists)
    process.terminate()
    run = echo.finish(process)
    assert (run.code, run.stderr, run.result["completion"]) == (130, "", "interrupted")


def test_a_signal_ends_other_commands_and_their_workers(echo):
    echo.write("evals/heavy.py", "import os, time\nos.mkdir('loading')\ntime.sleep(600)")
    process = echo.start("list")
    wait_until((echo.root / "loading").exists)
    family = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    done = echo.finish(process)
    assert (done.code, done.stderr) == (130, "")
    assert not any(map(is_alive, family))


def test_a_signal_while_proveout_itself_loads_ends_the_run(echo, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, signal, sys\n"
        "def interrupt(event, args):\n"
        "    if event == 'import' and args[0] == 'grpc': os.kill(os.getpid(), signal.SIGINT)\n"
        "sys.addaudithook(interrupt)"
    )
    run = echo.run(env={"PYTHONPATH": str(tmp_path)})
    assert (run.code, run.stderr, run.result["completion"]) == (130, "", "interrupted")
    assert echo.calls() == []


def test_a_closed_pipe_stops_the_run_and_destroys_its_sandboxes(sandboxed):
    process = sandboxed.start("run", "echo", "quick/good", "slow", "--json")
    while json.loads(process.stdout.readline())["type"] != "attempt":
        pass
    family = family_once_asleep(process)
    process.stdout.close()

    assert process.wait(60) == 1
    (message,) = process.stderr.read().splitlines()
    assert message.startswith("error: Standard output cannot be written: Broken pipe.")
    assert not any(map(is_alive, family))
    assert sandboxed.run("echo", "quick/good").attempt("quick/good")["reused"]


@pytest.mark.parametrize("words", [["run"], ["run", "--json"], ["list"], ["--help"]], ids=" ".join)
def test_a_full_disk_under_stdout_is_a_clear_message(slow, words):
    with open("/dev/full", "w") as full:
        run = slow.finish(slow.start(*words, stdout=full))
    (message,) = run.stderr.splitlines()
    assert run.code == 1
    assert "cannot be written: No space left on device." in message


def test_a_closed_stdout_is_a_clear_message(slow):
    run = slow.finish(slow.start("run", stdout=subprocess.DEVNULL, preexec_fn=lambda: os.close(1)))
    assert run.code == 1
    assert run.stderr.startswith("error: Standard output cannot be written")


def test_a_reader_that_stalls_does_not_stall_the_run(echo):
    process = echo.start("run", "echo", "quick/good", "--runs", "600", "--json")
    wait_until(lambda: len(echo.calls()) == 600)
    with Client(echo.root) as client:
        wait_until(lambda: client.runs()[0]["result"])
    assert process.poll() is None
    assert len(echo.finish(process).attempts) == 600
