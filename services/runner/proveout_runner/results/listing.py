"""Describes a project and its stored attempts to a client."""

import contextlib
import itertools
from collections.abc import AsyncIterator

from proveout_common.rpc.faults import Fault
from proveout_protos import runner_pb2 as rpc
from proveout_protos.worker_pb2 import Catalog, Selection
from proveout_runner.agents.registry import upstream_of
from proveout_runner.model.agent_spec import kind_of, option_values
from proveout_runner.plan.scope import Scope, scope_of, select_evals, select_experiments
from proveout_runner.results.versions import note_outdated
from proveout_runner.stats.summary import Tally
from proveout_runner.store.database import chunks
from proveout_runner.store.runs import (
    find_members,
    read_attempts,
    read_runs,
    was_cut_short,
    was_stopped_early,
)
from proveout_runner.store.store import Store


def list_project(catalog: Catalog, selection: Selection) -> rpc.DiscoverResponse:
    """Answers `Discover`: the selected evals and experiments."""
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
    """Answers `ListAttempts`: the attempts by pages, then, but for a history, each experiment's summary."""
    members = await store.query(find_members, request)
    runs = await store.query(read_runs, list({member.run for member in members}))
    tallies = {experiment: Tally(experiment) for experiment, *_ in members}
    for chunk in chunks(members):
        response = rpc.ListAttemptsResponse()
        for member, attempt in await store.query(read_attempts, chunk):
            attempt.reused = member.run in runs and attempt.run != runs[member.run].id
            tallies[member.experiment].add(attempt)
            response.attempts.append(attempt)
        yield response
    if not request.history:
        response = rpc.ListAttemptsResponse()
        for experiment, group in itertools.groupby(members, lambda member: member.experiment):
            own = list(group)
            records = [runs[run] for run in {member.run for member in own}]
            summary = tallies[experiment].summary(
                cut_short=any(was_cut_short(record, experiment) for record in records),
                stopped_early=any(was_stopped_early(record, experiment) for record in records),
            )
            response.experiments.append(summary)
            await store.query(note_outdated, own, response.experiments[-1])
        yield response


def _listing(scope: Scope) -> rpc.ExperimentListing:
    spec = scope.spec
    listing = rpc.ExperimentListing(
        id=spec.id,
        agent=spec.agent.name or kind_of(spec.agent),
        model=spec.model,
        runs=scope.runs,
        evals=len(scope.evals),
        description=spec.description,
        api_key_env=option_values(spec.agent).get("api_key_env", ""),
    )
    # An adapter that cannot be loaded is the run's to report.
    with contextlib.suppress(Fault):
        if (upstream := upstream_of(spec)) is not None:
            listing.upstream.CopyFrom(upstream)
    if spec.HasField("sandbox"):
        listing.sandbox.CopyFrom(spec.sandbox.settings)
        listing.sandbox.ClearField("env")
    for conditions in scope.conditions.values():
        if conditions.function.uses_judge and conditions.judge not in listing.judges:
            listing.judges.append(conditions.judge)
    return listing
