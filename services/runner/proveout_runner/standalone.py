"""The runner as a process of its own."""

from collections.abc import Mapping
from pathlib import Path

from proveout_common.rpc.places import store_place
from proveout_common.serving.metrics import Reading
from proveout_common.serving.process import Offer
from proveout_runner.run.restrictions import Restrictions
from proveout_runner.service import RunnerService
from proveout_runner.viewer.service import ViewerService


def offer(environ: Mapping[str, str]) -> Offer:
    results = store_place(environ.get("PROVEOUT_RESULTS") or ".proveout", Path.cwd(), environ)
    runner = RunnerService(results, environ, restrictions=Restrictions(environ))
    return Offer(
        [ViewerService(results, for_other_hosts=True), runner],
        new_work=("StartRun", "StartRunInMode", "Discover"),
        readings=[Reading("proveout_runs", "Runs under way.", lambda: runner.runs_under_way)],
        is_busy=lambda: runner.runs_under_way > 0,
    )
