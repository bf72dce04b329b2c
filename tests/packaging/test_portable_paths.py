"""What macOS uses in place of /proc, F_SETSIG and Linux's defaults, tried on Linux."""

import os
import secrets
import signal
import subprocess
import sys

import pytest

from proveout_common.host import processes

HOLDS_THE_GIL = """
import ctypes, os, subprocess, sys
from proveout._worker.running.lifetime import hold_lifeline

sys.platform = "darwin"
hold_lifeline(int(sys.argv[1]))
try:
    os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    subprocess.Popen(["sleep", "300"])
    print("has no child but its own", flush=True)
    ctypes.PyDLL(None).sleep(300)
"""

SERVES_WITH_FEW_FILES = """
import asyncio, resource
from proveout_common.serving.server import serving

async def main():
    async with serving("127.0.0.1:0"):
        print(len([open("/dev/null") for _ in range(600)]))

resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
asyncio.run(main())
"""


@pytest.mark.parametrize("has_proc", [True, False])
def test_processes_are_found_by_parent_and_by_variable(monkeypatch, has_proc):
    monkeypatch.setattr(processes, "_HAS_PROC", has_proc)
    mark, pipes = secrets.token_hex(8), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    with subprocess.Popen(["/bin/sh", "-c", "echo; read x"], env={"MARK": mark}, **pipes) as child:
        child.stdout.readline()

        assert child.pid in processes.children_by_parent()[os.getpid()]
        assert processes.with_variable("MARK", mark) == [child.pid]
        assert processes.with_variable("MARK", mark[:-1]) == []


def test_a_closed_lifeline_kills_a_worker_that_holds_the_gil_and_its_children():
    theirs, lifeline = os.pipe()
    command = [sys.executable, "-c", HOLDS_THE_GIL, str(theirs)]
    with subprocess.Popen(
        command, pass_fds=[theirs], stdout=subprocess.PIPE, start_new_session=True
    ) as worker:
        os.close(theirs)
        assert worker.stdout.readline() == b"has no child but its own\n"
        assert worker.poll() is None

        os.close(lifeline)

        # The child has the same stdout, so this returns only when both are gone.
        worker.communicate(timeout=60)
    assert worker.returncode == -signal.SIGKILL


def test_services_raise_a_macs_limit_on_open_files():
    assert subprocess.check_output([sys.executable, "-c", SERVES_WITH_FEW_FILES]) == b"600\n"
