"""The next attempt's sandbox is created while an agent is slow. Each test's agent waits for its word."""

import asyncio
import json
import signal
import time
from types import SimpleNamespace

import psutil
import pytest

from proveout_protos.model_pb2 import SandboxSettings
from proveout_protos.sandbox_pb2 import PrepareRequest
from proveout_protos.sandbox_pb2_grpc import SandboxStub
from proveout_runner.model.scheduling import Ticket, Workload
from proveout_runner.run.prewarm import Prewarmer
from proveout_runner.schedule.scheduler import Scheduler
from tests.support.brokers import eventually
from tests.support.leftovers import leftovers
from tests.support.project import wait_until
from tests.support.served import TOKEN, Served

EVALS = """
    @evaluation(cases=[{{}}] * {count})
    async def ask(t, case):
        listed = await t.sandbox.run(["sh", "-c", "ls; touch used; echo $PROVEOUT_SANDBOX"])
        note(t.eval_id, *listed.stdout.split())
        await t.send(t.eval_id[-1])
        t.check(len(listed.stdout.split()), equals(1))
"""
EXPERIMENT = """
    async def slow(message, ctx):
        await until(f"go{{message}}")
        if os.environ.get("FATAL"):
            raise ExperimentFatalError("no more")
        return "done"

    experiment = Experiment(agent=slow, sandbox=local(), {settings})
"""


class Site:
    def __init__(self, project, write, journal, temp):
        self.project, self.write, self.journal, self.temp = project, write, journal, temp
        temp.mkdir()
        project.env["TMPDIR"] = str(temp)

    def start(self, count, *flags, settings="", **env):
        self.write("evals/e.py", EVALS.format(count=count))
        self.write("experiments/x.py", EXPERIMENT.format(settings=settings))
        return self.project.start("run", "--json", "--max-concurrency=1", *flags, env=env)

    def records(self):
        """Of the sandboxes that exist now, by the number of their eval."""
        found = {}
        for path in self.temp.glob("proveout-sandbox-*/record"):
            try:
                record = json.loads(path.read_text())
            except OSError:
                continue
            found[int(record["labels"]["eval"][-1])] = record
        return found

    def spare(self, number):
        """Waits until its guest runs."""
        record = wait_until(lambda: self.records().get(number))
        supervisor = psutil.Process(record["supervisor"])
        wait_until(lambda: any(one.name().endswith("guest") for one in supervisor.children(recursive=True)))
        return record

    def used(self):
        """The sandbox that each attempt has worked in."""
        return {int(name[-1]): words[-1] for name, *words in map(str.split, self.journal.lines)}

    def finish(self, process, *numbers):
        for number in numbers:
            self.journal.give(f"go{number}")
        finished = self.project.finish(process)
        assert list(self.temp.glob("proveout-sandbox-*")) == []
        wait_until(lambda: not leftovers(self.temp))
        return finished


@pytest.fixture
def site(project, write, journal, tmp_path):
    return Site(project, write, journal, tmp_path / "temp")


def test_an_attempt_works_in_the_fresh_sandbox_made_for_it_and_its_clock_leaves_out_the_wait(site):
    process = site.start(3, "--timeout=100")
    spare = site.spare(1)
    # So that the wait would show in the attempt's duration.
    time.sleep(2)
    assert (sorted(site.records()), sorted(site.used())) == ([0, 1], [0])
    site.journal.give("go1")
    finished = site.finish(process, 0, 2)
    assert list(finished.verdicts.values()) == ["passed"] * 3
    assert site.used()[1] == spare["id"] and len(set(site.used().values())) == 3
    attempt = finished.attempt("e/ask/1")
    assert attempt["locator"].lstrip("@") == spare["labels"]["locator"].lstrip("@")
    shown = site.project.show(attempt)
    (teardown,) = (phase for phase in shown["timing"] if phase["name"] == "teardown")
    counted_before_its_start = attempt["duration"] - teardown["start"]
    assert counted_before_its_start < shown["started_at"] - spare["created_at"] - 0.5


def test_an_attempt_whose_spare_was_lost_gets_a_new_sandbox(site):
    process = site.start(2)
    spare = site.spare(1)
    time.sleep(0.5)
    psutil.Process(spare["supervisor"]).children(recursive=True)[-1].kill()
    wait_until(lambda: 1 not in site.records())
    finished = site.finish(process, 0, 1)
    assert list(finished.verdicts.values()) == ["passed"] * 2
    # One that is killed before its guest has answered is created again, with the same id.
    if site.used()[1] == spare["id"]:
        assert "creating the sandbox again" in str(site.project.show(finished.attempt("e/ask/1")))


def test_an_interrupt_leaves_no_spare(site):
    process = site.start(2)
    site.spare(1)
    process.send_signal(signal.SIGINT)
    assert site.finish(process).code == 130


def test_a_halt_leaves_no_spare_even_if_sandboxes_are_kept(site):
    process = site.start(2, "--keep-sandbox=all", FATAL="1")
    site.spare(1)
    site.journal.give("go0")
    finished = site.project.finish(process)
    try:
        assert (finished.result["unstarted"], sorted(site.records())) == (1, [0])
    finally:
        site.project.cli("sandbox", "stop", "--all")


def test_none_is_made_for_an_attempt_that_another_run_has_stored_since_the_plan(site):
    process = site.start(4)
    site.spare(1)
    site.journal.give("go2")
    assert site.project.run("x", "e/ask/2").verdicts == {"e/ask/2": "passed"}
    site.journal.give("go0")
    wait_until(lambda: 1 in site.used())
    # Long enough for a spare to be begun, as it was for the attempt before.
    time.sleep(1)
    assert sorted(site.records()) == [1]
    counts = site.finish(process, 1, 3).result["counts"]
    assert (counts["reused"], counts["total"]) == (1, 4)


def test_a_served_broker_makes_spares_counts_them_as_taken_and_drops_those_of_a_killed_run(site, tmp_path):
    with Served("sandbox", tmp_path, PROVEOUT_ALLOW_PROVIDERS="local", TMPDIR=site.temp) as broker:
        stub = SandboxStub(broker.channel())

        def room():
            return stub.Prepare(PrepareRequest(settings=SandboxSettings(provider="local"))).capacity

        whole = room()
        process = site.start(3, PROVEOUT_SANDBOX_ADDRESS=broker.address, PROVEOUT_TOKEN=TOKEN)
        spare = site.spare(1)
        assert (broker.metric("proveout_sandboxes"), room()) == (2, whole - 2)
        site.journal.give("go0")
        site.spare(2)
        assert site.used()[1] == spare["id"]
        process.kill()
        wait_until(lambda: room() == whole and not site.records())


async def test_the_store_is_asked_once_about_an_attempt_that_another_run_may_take():
    scheduler, asked = Scheduler([Workload("x", {"b": range(1)})], 1), []
    target = SimpleNamespace(conditions=SimpleNamespace(function=SimpleNamespace(id="f")))
    plans = {"x": SimpleNamespace(targets={"b": target}, originals={})}
    run_context = SimpleNamespace(sandbox_capacity=9, images={("x", "f"): "image"})

    async def ruled_out(tickets):
        asked.extend(tickets)
        return tickets

    prewarmer = Prewarmer(plans, scheduler, 1, run_context, ruled_out=ruled_out, warn=pytest.fail)
    prewarmer.start(slow := Ticket("x", "a", 0))
    prewarmer.note_phase(slow, "agent.run")
    running = asyncio.create_task(prewarmer.run())
    await eventually(lambda: asked)
    # Several of its intervals.
    await asyncio.sleep(0.5)
    assert running.cancel()
    assert asked == [Ticket("x", "b", 0)]
