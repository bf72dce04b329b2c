"""What a run does differently as a regrade, up to its plan."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_runner.feedback.feed import Feed
from proveout_runner.model.faults import nothing_selected
from proveout_runner.plan.planner import Planned
from proveout_runner.plan.scope import Scope
from proveout_runner.store.database import Database
from proveout_runner.store.runs import latest_members, read_runs, was_cut_short, was_stopped_early


class Latest(NamedTuple):
    """An experiment's latest results, and what of their sampling a regrade inherits."""

    seqs: set[int]
    cut_short: bool
    stopped_early: bool


def stored_scopes(database: Database, scopes: Sequence[Scope]) -> list[Scope]:
    """Those with something to regrade, so that no other's agent or image has to be there.

    Nothing is spent on agents, so nothing is to be saved by a budget or an early exit.
    """
    kept = []
    for scope in scopes:
        stored = {member.eval for member in latest_members(database, scope.spec.id, [])}
        if any(one.id in stored for one in scope.evals):
            kept.append(dataclasses.replace(scope, budget=None, early_exit=False))
    if not kept:
        message = N_("There is nothing to regrade: no selected eval has a stored attempt. Run it first.")
        raise nothing_selected(message)
    return kept


def latest_results(database: Database, scope: Scope) -> Latest:
    evals = {one.id for one in scope.evals}
    members = [member for member in latest_members(database, scope.spec.id, []) if member.eval in evals]
    runs = read_runs(database, list({member.run for member in members}))
    cut_short = any(was_cut_short(run, scope.spec.id) for run in runs.values())
    stopped_early = any(was_stopped_early(run, scope.spec.id) for run in runs.values())
    return Latest({member.seq for member in members}, cut_short, stopped_early)


def warn_of_gaps(plans: Sequence[Planned], feed: Feed) -> None:
    for planned in plans:
        if planned.never_made and not planned.cut_short:
            experiment = planned.scope.spec.id
            message = N_("{experiment}: attempts that were never run are left out ({count}).")
            text = message.format(experiment=experiment, count=f"{planned.never_made:,}")
            feed.warn(new_warning("never-run", text, key=f"never-run {experiment}"))
