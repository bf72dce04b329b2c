"""The host's trouble is never a verdict."""

import os
import resource
import signal
import subprocess
import sys
import time

import pytest

from tests.support.project import Finished, wait_until


def write(project, script, *, size=1, timeout=600):
    project.write(
        "experiments/x.py",
        f"""
        from proveout import Experiment
        from proveout.agents import command
        from proveout.sandboxes import local

        experiment = Experiment(agent=command(["sh", "-c", {script!r}]), sandbox=local(), timeout={timeout})
        """,
    )
    project.write(
        "evals/e.py",
        f"""
        from proveout import evaluation

        @evaluation(cases=[{{"id": str(n)}} for n in range({size})])
        async def task(t, case):
            open("begun", "w").close()
            await t.send("Write it.")
            assert (await t.sandbox.shell("test -s out")).exit_code == 0
        """,
    )


def test_time_for_which_the_run_is_suspended_counts_against_no_timeout(project):
    write(project, "sleep 1; echo > out", timeout=4)
    process = project.start("run", "--json")
    wait_until((project.root / "begun").exists)
    process.send_signal(signal.SIGSTOP)
    time.sleep(5)
    process.send_signal(signal.SIGCONT)
    assert project.finish(process).verdicts == {"e/task/0": "passed"}


def test_few_descriptors_make_the_run_narrower(project):
    write(project, "sleep 0.2; echo > out", size=12)
    process = project.start(
        *("run", "--json", "--max-concurrency", "30"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48)),
    )
    assert list(project.finish(process).verdicts.values()) == ["passed"] * 12


def test_a_full_temporary_folder_gives_no_verdict_and_is_not_kept(project, tmp_path):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("a small file system cannot be mounted here")
    write(project, "head -c 3000000 /dev/zero > big; echo > out; true")
    (small := tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=2m none "$TMPDIR" && exec "$0" -m proveout run --json'
    command = ["unshare", "-m" if os.geteuid() == 0 else "-rm", "sh", "-c", script, sys.executable]
    environ = project.env | {"TMPDIR": str(small)}
    done = subprocess.run(command, cwd=project.root, env=environ, capture_output=True, text=True)

    error = Finished(done.returncode, done.stdout, done.stderr).attempts[0]["error"]
    assert (error["code"], error["owner"]) == ("disk-full", "infrastructure")
    assert project.run().verdicts == {"e/task/0": "passed"}
