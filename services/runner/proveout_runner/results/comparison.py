"""Finds the stored results that a comparison names, and compares them."""

import asyncio
import difflib
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from proveout_common.results.selection import selects
from proveout_common.text.i18n import N_
from proveout_protos import runner_pb2 as rpc
from proveout_protos.model_pb2 import COMPLETION_COMPLETE
from proveout_runner.model.faults import bad_option, invalid, not_found
from proveout_runner.results.versions import (
    Version,
    experiment_changes,
    mark_outdated,
    read_versions,
    same_eval,
)
from proveout_runner.stats.pairing import Results, allow_for_stopping, compare
from proveout_runner.store.database import Database
from proveout_runner.store.runs import (
    Member,
    latest_members,
    read_attempts,
    read_runs,
    run_number,
    runs_at_commit,
    runs_with,
    stored_experiments,
    was_cut_short,
    was_stopped_early,
)
from proveout_runner.store.store import Store

_USUAL_DETECT = 0.03
_SMALLEST_DETECT = 0.0001


class _Found(NamedTuple):
    results: Results
    members: Sequence[Member]
    versions: Mapping[str, Version]
    runs: Mapping[int, rpc.RunRecord]


async def compare_stored(store: Store, request: rpc.CompareRequest) -> rpc.CompareResponse:
    """Answers `Compare`: finds each side's results, and pairs the evals that have the same version."""
    detect = request.detect if request.HasField("detect") else _USUAL_DETECT
    if not _SMALLEST_DETECT <= detect <= 1:
        message = N_("The difference to detect must be from {least} to 1.").format(least=_SMALLEST_DETECT)
        raise bad_option(message)
    a = await store.query(_find, request.a, list(request.evals))
    b = await store.query(_find, request.b, list(request.evals))
    _refuse_unmatched(request.evals, [*a.results.by_eval, *b.results.by_eval])
    response = await asyncio.to_thread(_compare, a, b, detect)
    if response.a.stopped_early or response.b.stopped_early:
        allow_for_stopping(response, rpc.PairedOptions())
    return response


async def compare_within_run(store: Store, run: str, a: str, b: str, evals: Set[str]) -> rpc.CompareResponse:
    """Compares two experiments' attempts in one run, on just these evals."""
    sides = [await store.query(_find_within_run, run, experiment, evals) for experiment in (a, b)]
    return await asyncio.to_thread(_compare, sides[0], sides[1], _USUAL_DETECT)


def _compare(a: _Found, b: _Found, detect: float) -> rpc.CompareResponse:
    both = a.versions.keys() & b.versions.keys()
    changed = {name for name in both if not same_eval(a.versions[name], b.versions[name])}
    response = compare(a.results, b.results, changed, detect)
    paired = {pair.eval for pair in response.pairs} & both
    changes = {part for name in paired for part in experiment_changes(a.versions[name], b.versions[name])}
    response.changed.extend(sorted(changes))
    _describe(response.a, a)
    _describe(response.b, b)
    return response


def _describe(side: rpc.SideSummary, found: _Found) -> None:
    runs = [found.runs[seq] for seq in sorted(found.runs, reverse=True)]
    side.runs.extend(run.id for run in runs)
    if len({run.commit for run in runs}) == 1:
        side.commit = runs[0].commit
    side.dirty = any(run.dirty for run in runs)
    side.incomplete = any(run.result.completion != COMPLETION_COMPLETE for run in runs)
    side.stopped_early = any(was_stopped_early(run, found.results.experiment) for run in runs)
    mark_outdated(found.members, found.versions, side.summary)


def _find(database: Database, side: rpc.Side, evals: Sequence[str]) -> _Found:
    _refuse_unless_stored(database, side.experiment)
    members = latest_members(database, side.experiment, evals, _runs_of(database, side))
    return _read(database, side.experiment, members)


def _find_within_run(database: Database, run: str, experiment: str, evals: Set[str]) -> _Found:
    members = latest_members(database, experiment, (), [run_number(database, run)])
    return _read(database, experiment, [member for member in members if member.eval in evals])


def _read(database: Database, experiment: str, members: Sequence[Member]) -> _Found:
    runs = read_runs(database, list({member.run for member in members}))
    by_eval = defaultdict(list)
    for member, attempt in read_attempts(database, members):
        by_eval[member.eval].append(attempt)
    cut = {seq for seq, run in runs.items() if was_cut_short(run, experiment)}
    results = Results(experiment, by_eval, {member.eval for member in members if member.run in cut})
    return _Found(results, members, read_versions(database, members), runs)


def _runs_of(database: Database, side: rpc.Side) -> list[int] | None:
    """The runs that the side's results may come from. None means all."""
    match side.WhichOneof("at"):
        case "run":
            if runs := runs_with(database, side.experiment, [run_number(database, side.run)]):
                return runs
            message = N_("The run {run} has no results for {experiment}. `proveout runs` lists the runs.")
            raise not_found("run-not-found", message.format(run=side.run, experiment=side.experiment))
        case "commit":
            return _runs_of_commit(database, side)
    return None


def _runs_of_commit(database: Database, side: rpc.Side) -> list[int]:
    records = runs_at_commit(database, side.commit.lower()) if side.commit else {}
    runs = runs_with(database, side.experiment, list(records))
    if not runs:
        message = N_(
            "There are no results for {experiment} at the commit {commit}. "
            "Check it out and run the experiment there, or pick a run that `proveout runs` lists."
        )
        named = message.format(experiment=side.experiment, commit=side.commit[:12])
        raise not_found("commit-not-found", named)
    if len({records[run].commit for run in runs}) > 1:
        message = N_("Several commits start with {commit}. Give more of its hash.").format(commit=side.commit)
        raise invalid("commit-ambiguous", message)
    return [run for run in runs if not records[run].dirty] or runs


def _refuse_unless_stored(database: Database, experiment: str) -> None:
    stored = list(stored_experiments(database))
    if experiment in stored:
        return
    within = [name for name in stored if name.startswith(experiment.removesuffix("/") + "/")]
    if near := within or difflib.get_close_matches(experiment, stored, 1):
        message = N_("There are no results for the experiment {experiment}. Did you mean {nearest}?")
    else:
        message = N_(
            "There are no results for the experiment {experiment}. `proveout show` lists what is stored."
        )
    raise not_found("experiment-not-found", message.format(experiment=experiment, nearest="".join(near[:1])))


def _refuse_unmatched(prefixes: Sequence[str], evals: Sequence[str]) -> None:
    """Refuses a name that selects no eval: a gate must not hold because a typo left out what got worse."""
    for prefix in prefixes:
        if not any(selects([prefix], name) for name in evals):
            message = N_("Neither side has results for the eval {eval}.")
            raise not_found("eval-not-found", message.format(eval=prefix))
