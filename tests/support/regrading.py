"""A project whose evals have two versions, and whose agent counts its turns."""

import sqlite3
from contextlib import closing

from proveout_protos.model_pb2 import Attempt, Evidence

TURN_COST = 0.25

# The agent runs each message as a script. Its count of turns is outside the project, where no read counts.
EXPERIMENT = """
    from pathlib import Path
    from proveout import Event, Experiment, Reply, Usage, agent
    from proveout.sandboxes import local

    @agent
    async def shell(message, ctx):
        with Path("../turns").open("a") as file:
            file.write("x")
        if message == "crash":
            raise ConnectionResetError
        if message == "ask":
            return Reply("Which?", events=[Event("input.requested", text="Which?")], cost=0.25)
        if message == "recite":
            return Reply(Path("prompt.txt").read_text(), cost=0.25)
        ctx.state["turns"] = ctx.state.get("turns", 0) + 1
        done = await ctx.sandbox.shell(message, env={{"TURN": str(ctx.state["turns"])}})
        events = [Event("action.called", name="bash", input={{"command": message}})]
        return Reply(done.stdout.strip(), events=events, usage=Usage(input=10, output=5), cost=0.25)

    experiment = Experiment(agent=shell, sandbox=local({sandbox}), {settings})
"""

_HEAD = """
import asyncio, os
from pathlib import Path
from proveout import evaluation
from proveout.expect import command_succeeded, equals

def pick(old, new):
    return {version}
"""


class Regrading:
    def __init__(self, project):
        self.project = project
        self.experiment()

    def experiment(self, settings="", sandbox="", name="x"):
        self.project.write(f"experiments/{name}.py", EXPERIMENT.format(settings=settings, sandbox=sandbox))

    def evals(self, source, version="old"):
        """In the source, `pick(old, new)` gives one or the other."""
        self._source = source
        self.project.write("evals/e.py", _HEAD.format(version=version) + source)

    def switch(self, version="new"):
        self.evals(self._source, version)

    @property
    def turns(self):
        count = self.project.root.parent / "turns"
        return count.stat().st_size if count.exists() else 0

    def regrade(self, *args, env=None):
        turns = self.turns
        finished = self.project.cli("regrade", *args, "--json", env=env)
        assert self.turns == turns, "a regrade called the agent"
        return finished

    def forget_observations(self):
        """Leaves the store as a version that did not look outside the ledger would have written it."""
        self._rewrite(_forget_observations)

    def forget_provenance(self):
        self._rewrite(lambda _, evidence: evidence.ClearField("provenance"))

    def _rewrite(self, change):
        with closing(sqlite3.connect(self.project.root / ".proveout" / "results.db")) as database, database:
            for seq, summary, inline in database.execute(
                "SELECT seq, summary, evidence FROM attempts"
            ).fetchall():
                attempt, evidence = Attempt.FromString(summary), Evidence.FromString(inline or b"")
                assert evidence.turns, "the evidence is too large to be in the row"
                change(attempt, evidence)
                row = (attempt.SerializeToString(), evidence.SerializeToString(), seq)
                database.execute("UPDATE attempts SET summary = ?, evidence = ? WHERE seq = ?", row)


def _forget_observations(attempt, evidence):
    attempt.ClearField("replayable")
    for changes in evidence.diff.turns:
        changes.ClearField("unrecorded")
        changes.ClearField("unrecorded_before")


def refusal(attempt):
    assert (attempt["verdict"], (attempt["error"] or {}).get("code")) == ("errored", "replay-diverged"), (
        attempt
    )
    return attempt["error"]["message"]
