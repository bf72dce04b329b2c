"""Finds the stored attempts that rest on a server which may have changed since.

Nothing shows a change behind a URL, so only an agent's `version` can vouch for it. Without one, a result is
reused just to finish a run that was cut short. Which attempts call the server may be the model's choice, and
to draw only those again would tilt the results. So if one did, all of the experiment's in that run count.
"""

from collections.abc import Collection, Mapping, Sequence
from urllib.parse import urlsplit

from proveout_protos.agents_pb2 import AgentSpec
from proveout_protos.model_pb2 import COMPLETION_COMPLETE
from proveout_protos.runner_pb2 import RunRecord
from proveout_runner.store.attempts import Stored, called_servers, reuses_of
from proveout_runner.store.database import Database
from proveout_runner.store.runs import read_runs


def unvouched(
    database: Database, experiment: str, agent: AgentSpec, history: Mapping[str, Sequence[Stored]]
) -> dict[int, str]:
    """By seq, each attempt that is to run again for that reason, with the server to name."""
    if agent.version or not history:
        return {}
    runs = {one.seq: one.run for own in history.values() for one in own}
    if agent.HasField("http"):
        url = urlsplit(agent.http.url)
        servers = dict.fromkeys(runs.values(), f"{url.scheme}://{url.netloc.rpartition('@')[2]}")
    else:
        servers = called_servers(database, experiment)
    if not servers:
        return {}
    reuses = [(run, seq) for run, seq in reuses_of(database, experiment) if seq in runs]
    for run, seq in reuses:
        # A run that finishes another is one with it.
        if server := servers.get(runs[seq]) or servers.get(run):
            servers.setdefault(run, server)
            servers.setdefault(runs[seq], server)
    finished = _finished(read_runs(database, list(servers)))
    used = {seq for run, seq in reuses if run in finished}
    return {
        seq: servers[run] for seq, run in runs.items() if run in finished or (run in servers and seq in used)
    }


def _finished(runs: Mapping[int, RunRecord]) -> Collection[int]:
    """One that gave up on an agent that kept failing has nothing to finish: its server is being mended."""
    return {
        number
        for number, run in runs.items()
        if run.result.completion == COMPLETION_COMPLETE
        or any(warning.code == "fail-fast" for warning in run.result.warnings)
    }
