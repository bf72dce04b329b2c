"""Describes a project and its stored attempts to a client."""

from collections.abc import AsyncIterator

from proveout_protos import runner_pb2 as rpc
from proveout_protos.model_pb2 import Attempt
from proveout_protos.worker_pb2 import Catalog, Selection
from proveout_runner.plan.scope import Scope, scope_of, select_evals, select_experiments
from proveout_runner.stats.summary import Tally
from proveout_runner.store.database import chunks
from proveout_runner.store.runs import find_members, read_runs, read_summaries
from proveout_runner.store.store import Store


def list_project(catalog: Catalog, selection: Selection) -> rpc.DiscoverResponse:
    evals = select_evals(catalog, selection)
    response = rpc.DiscoverResponse()
    for one in evals:
        function = one.function
        response.evals.add(id=one.id, function=function.id, tags=function.tags, source=function.source)
    for spec in select_experiments(catalog, selection):
        response.experiments.append(_listing(scope_of(spec, evals, rpc.RunOptions(), rpc.ProjectSettings())))
    return response


async def list_attempts(
    store: Store, request: rpc.ListAttemptsRequest
) -> AsyncIterator[rpc.ListAttemptsResponse]:
    members = await store.query(find_members, request)
    runs = await store.query(read_runs, list({member.run for member in members}))
    tallies = {experiment: Tally(experiment) for experiment, *_ in members}
    for chunk in chunks(members):
        summaries = await store.query(read_summaries, chunk)
        response = rpc.ListAttemptsResponse()
        for member in (member for member in chunk if member.seq in summaries):
            attempt = Attempt.FromString(summaries[member.seq])
            attempt.reused = attempt.run != runs[member.run].id
            tallies[member.experiment].add(attempt)
            response.attempts.append(attempt)
        yield response
    if not request.history:
        # A run that was killed left no summary to say whether early exit cut it short.
        cut_short = {
            experiment
            for experiment, run in {(member.experiment, member.run) for member in members}
            if experiment in runs[run].early_exit and _was_cut_short(runs[run], experiment)
        }
        yield rpc.ListAttemptsResponse(
            experiments=[tally.summary(cut_short=name in cut_short) for name, tally in tallies.items()]
        )


def _was_cut_short(run: rpc.RunRecord, experiment: str) -> bool:
    return next((summary.cut_short for summary in run.result.experiments if summary.id == experiment), True)


def _listing(scope: Scope) -> rpc.ExperimentListing:
    spec = scope.spec
    listing = rpc.ExperimentListing(
        id=spec.id,
        agent=spec.agent.name or spec.agent.kind,
        model=spec.model,
        runs=scope.runs,
        evals=len(scope.evals),
        description=spec.description,
    )
    if spec.HasField("sandbox"):
        listing.sandbox.CopyFrom(spec.sandbox.settings)
        listing.sandbox.ClearField("env")
    for conditions in scope.conditions.values():
        if conditions.function.uses_judge and conditions.judge not in listing.judges:
            listing.judges.append(conditions.judge)
    return listing
