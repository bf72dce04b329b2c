"""Accepts changes in the store: those that `proveout accept` names, or those that a run has asked about."""

import difflib
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from proveout_common.text.i18n import N_
from proveout_protos.runner_pb2 import AcceptResponse, Change, Question
from proveout_runner.model.faults import not_found
from proveout_runner.model.target import price_key
from proveout_runner.plan.acceptance import Place, Presumed, Records, Stale, is_an_upgrade_or_a_limit
from proveout_runner.plan.planner import Planned
from proveout_runner.store.attempts import Stored, rewrite_attempts
from proveout_runner.store.store import Store
from proveout_runner.workers.pool import Workers

_MOST_NAMED = 10


class Pending(NamedTuple):
    """One experiment's attempts that wait for changes to be accepted."""

    records: Records
    stale: Mapping[Place, Stale]

    async def accept(self, names: Collection[str], store: Store, workers: Workers) -> Records:
        if "proveout" in names:
            await _presume(self.records, workers)
        return await rewrite(self.records, self.records.accepted(self.stale, names, time.time()), store)


async def rewrite(records: Records, changed: Sequence[Stored], store: Store) -> Records:
    if changed:
        await store.query(rewrite_attempts, records.experiment, changed, records.bases)
    return records.updated(changed)


async def accept_changes(
    experiments: Sequence[Records], names: Sequence[str], store: Store, workers: Workers
) -> AcceptResponse:
    before = [await _pending(records, workers) for records in experiments]
    changes = _changes(before)
    _require_known(names, changes, experiments)
    if not names:
        return AcceptResponse(remaining=changes)
    after = [await _pending(await pending.accept(names, store, workers), workers) for pending in before]
    return AcceptResponse(
        accepted=[change for change in changes if change.name in names],
        remaining=_changes(after),
        kept=sum(
            stale.is_worth_keeping and place not in new.stale
            for old, new in zip(before, after, strict=True)
            for place, stale in old.stale.items()
        ),
    )


async def find_question(
    experiments: Sequence[Records], plans: Sequence[Planned], max_concurrency: int, workers: Workers
) -> tuple[Question, list[Pending]] | None:
    """What to ask before these plans are paid for, and what the answer "keep" accepts in each experiment."""
    if not any(planned.todo for planned in plans):
        return None
    if not any(_was_paid_for(stored) for records in experiments for _, stored in records.selected()):
        return None
    pending = []
    asked: list[Stale] = []
    for records, planned in zip(experiments, plans, strict=True):
        found = (await _pending(records, workers)).stale if planned.todo else {}
        found = {at: one for at, one in found.items() if all(map(is_an_upgrade_or_a_limit, one.names))}
        pending.append(Pending(records, found))
        asked += (
            one
            for (eval_id, number), one in found.items()
            if number in planned.todo.get(eval_id, ()) and one.is_worth_keeping
        )
    attempts = [one.stored for one in asked]
    if not any(map(_was_paid_for, attempts)):
        return None
    question = Question(
        changes=sorted(set().union(*(one.names for one in asked))),
        attempts=len(attempts),
        forecast_cost=_cost(attempts),
        forecast_seconds=sum(one.duration for one in attempts) / min(max_concurrency, len(attempts)),
    )
    return question, pending


async def _pending(records: Records, workers: Workers) -> Pending:
    await workers.digest(records.reads(stored for _, stored in records.selected()))
    return Pending(records, records.stale())


async def _presume(records: Records, workers: Workers) -> None:
    old = [(target, stored) for target, stored in records.selected() if records.lacks_a_record(stored)]
    attempts = (stored.attempt for _, stored in old)
    await workers.digest(price_key(one.model) for one in attempts if one.model and one.HasField("usage"))
    for function in {target.eval.function.id for target, _ in old}:
        reads = await workers.possible_reads(records.experiment, function)
        records.presumed[function] = Presumed(reads, await workers.possible_reads(records.experiment))


def _changes(experiments: Sequence[Pending]) -> list[Change]:
    attempts: dict[str, list[Stored]] = defaultdict(list)
    owners: dict[str, dict[str, None]] = defaultdict(dict)
    for records, found in experiments:
        for stale in found.values():
            for name in stale.names if stale.is_worth_keeping else ():
                attempts[name].append(stale.stored)
                owners[name][records.experiment] = None
    return [
        Change(name=name, experiments=owners[name], attempts=len(own), cost=_cost(own))
        for name, own in sorted(attempts.items())
    ]


def _require_known(names: Sequence[str], changes: Sequence[Change], experiments: Sequence[Records]) -> None:
    """A name that has not changed is no mistake, so that a script can accept it each time."""
    changed = [change.name for change in changes]
    known = set(changed).union(*(records.names() for records in experiments))
    for name in names if experiments else ():
        if name in known:
            continue
        if not changed:
            message = N_("No stored attempt depends on {name}, and nothing else has changed.")
            raise not_found("change-not-found", message.format(name=repr(name)))
        nearest = difflib.get_close_matches(name, changed, _MOST_NAMED, cutoff=0)
        message = N_(
            "No stored attempt depends on {name}. Nothing was accepted. These have changed: {names}."
        )
        listed = ", ".join([*map(repr, nearest), *["..."] * (len(changed) > _MOST_NAMED)])
        raise not_found("change-not-found", message.format(name=repr(name), names=listed))


def _was_paid_for(stored: Stored) -> bool:
    """Tokens with no price were paid for too."""
    attempt = stored.attempt
    return bool(attempt.cost or attempt.judge_cost) or (stored.cost is None and attempt.HasField("usage"))


def _cost(attempts: Sequence[Stored]) -> float | None:
    return sum((one.cost or 0.0) + one.attempt.judge_cost for one in attempts) or None
