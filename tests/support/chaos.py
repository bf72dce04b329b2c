"""Four runs in containers. The broker restarts, one run is killed, one paused, and PostgreSQL crashes."""

import json
import time
from collections import Counter

from proveout_sandbox.providers.docker.names import SANDBOX_LABEL
from tests.support.composed import MODEL_URL, Stack, printed_lines
from tests.support.docker_images import busybox_image, engine
from tests.support.project import Project

RUNS = 4

_EVALS = """
import secrets
from proveout import evaluation
from proveout.expect import equals

@evaluation(cases=[{{"word": f"word{{n}}"}} for n in range({attempts})])
async def note(t, case):
    await t.send(case["word"])
    t.check(await t.sandbox.read("note.txt"), equals(case["word"]))
    t.judge.closed_qa("Does it say that it wrote the note?")
    # Enough that the evidence goes to the bucket.
    t.log(secrets.token_hex(6000))
"""

_EXPERIMENT = """
from proveout import Experiment
from proveout.sandboxes import docker

async def scribe(message, ctx):
    await ctx.sandbox.write("note.txt", message)
    return f"I wrote {{message}}."

experiment = Experiment(agent=scribe, sandbox=docker(image="{image}", network=False))
"""


def write_project(folder, attempts, concurrency):
    (root := folder / "project").mkdir()
    project = Project(root)
    project.write("evals/notes.py", _EVALS.format(attempts=attempts))
    project.write("experiments/scribe.py", _EXPERIMENT.format(image=busybox_image()))
    judge = f'[judge]\nmodel = "scripted"\nbase_url = "{MODEL_URL}"\n'
    project.write("proveout.toml", f"max_concurrency = {concurrency}\n{judge}")
    return root


def trial(folder, attempts, *, concurrency, lease):
    """Asserts that nothing was lost, doubled or left. Returns the seconds, and what each run printed."""
    with Stack(
        write_project(folder, attempts, concurrency), folder, PROVEOUT_LEASE_SECONDS=str(lease)
    ) as stack:
        stack.compose("up", "--detach", "--scale", f"run={RUNS}")
        began = time.monotonic()
        runs = dict(zip(("killed", "paused", "first", "second"), stack.containers("run"), strict=True))
        _Disturbance(stack, runs, attempts).play()
        codes = [run.wait()["StatusCode"] for run in runs.values()]
        printed = {part: printed_lines(run) for part, run in runs.items()}
        printed["last"] = [json.loads(line) for line in stack.proveout("run", "--json").splitlines()]
        seconds = time.monotonic() - began

        assert codes == [137, 0, 0, 0], [_errors(lines) for lines in printed.values()]
        assert "lease-lost" in {line["code"] for line in printed["paused"] if line["type"] == "warning"}
        assert printed["last"][-1]["counts"]["reused"] == attempts
        check_outcome(stack, attempts, printed)
    return seconds, printed


class _Disturbance:
    def __init__(self, stack, runs, attempts):
        self._stack, self._runs, self._attempts = stack, runs, attempts

    def play(self):
        query, runs = self._stack.query, self._runs
        self._wait_for(lambda: all(printed_lines(run) for run in runs.values()))
        self._wait_for_share(0.1)
        (broker,) = self._stack.containers("sandbox")
        broker.restart(timeout=45)

        self._wait_for_share(0.3)
        self._wait_for(lambda: self._pause_with_a_lease(runs["killed"]))
        runs["killed"].kill()
        self._wait_for(lambda: self._pause_with_a_lease(runs["paused"]))

        self._wait_for_share(0.5)
        (postgres,) = self._stack.containers("postgres")
        postgres.kill()
        postgres.wait()
        postgres.start()
        self._wait_for(lambda: postgres.exec_run(["pg_isready", "--host=127.0.0.1"]).exit_code == 0)

        self._wait_for(lambda: not query(_leases_of(runs["paused"])))
        runs["paused"].unpause()
        self._wait_for(lambda: not self._unfinished())

    def _unfinished(self):
        for run in self._runs.values():
            run.reload()
        return {part: run for part, run in self._runs.items() if run.status != "exited"}

    def _pause_with_a_lease(self, run):
        run.pause()
        if not (held := self._stack.query(_leases_of(run))):
            run.unpause()
        return held

    def _wait_for_share(self, share):
        count = "SELECT count(*) FROM attempts"
        self._wait_for(lambda: int(self._stack.query(count)[0][0]) >= self._attempts * share)

    def _wait_for(self, condition):
        deadline = time.monotonic() + 200 + self._attempts
        while not condition():
            for run in (self._runs["first"], self._runs["second"]):
                run.reload()
                assert not run.attrs["State"]["ExitCode"], _errors(printed_lines(run))
            assert time.monotonic() < deadline, {
                part: run.logs(tail=3).decode() for part, run in self._unfinished().items()
            }
            time.sleep(1)


def _errors(lines):
    return [line["error"] for line in lines if line.get("error")]


def _leases_of(run):
    """Those on work still to do. One that was taken to reuse a result may never be taken over."""
    held = f"SELECT eval FROM leases JOIN holders USING (run) WHERE process LIKE '{_host(run)}:%'"
    return f"{held} EXCEPT SELECT eval FROM attempts"


def check_outcome(stack, attempts, printed):
    assert _sandboxes_of(*stack.containers("sandbox")) == []
    rows = stack.query("SELECT eval, locator FROM attempts")
    assert Counter(name for name, _ in rows) == {f"notes/note/{n}": 1 for n in range(attempts)}
    stored = {f"@{locator.lstrip('@')}" for _, locator in rows}
    for part, lines in printed.items():
        announced = {line["locator"] for line in lines if line.get("verdict") == "passed"}
        assert announced <= stored if part == "killed" else announced == stored, part

    assert stack.query("SELECT (SELECT count(*) FROM blobs), count(evidence_blob) FROM attempts") == [
        ["0", str(attempts)]
    ]
    shown = json.loads(stack.proveout("show", min(stored), "--json"))
    assert [check["outcome"] for check in shown["checks"]] == ["passed", "passed"]


def _sandboxes_of(broker):
    listed = engine().api.containers(all=True, filters={"label": SANDBOX_LABEL})
    return [one["Names"] for one in listed if one["Labels"]["proveout.owner"].startswith(_host(broker))]


def _host(container):
    return container.attrs["Config"]["Hostname"]
