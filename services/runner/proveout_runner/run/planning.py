"""Reads from the store and the worker what the planner goes by, and stores the changes that are accepted.

A change is accepted by `proveout accept`, or in answer to a run's question.
"""

import difflib
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from proveout_common.text.i18n import N_
from proveout_protos.runner_pb2 import AcceptResponse, Change, Question, StartRunRequest
from proveout_protos.worker_pb2 import Catalog
from proveout_runner.evidence.masking import Masker
from proveout_runner.feedback.feed import Feed
from proveout_runner.model.faults import not_found
from proveout_runner.model.target import Basis, judge_endpoint_key, price_key
from proveout_runner.plan.acceptance import Place, Presumed, Records, Stale, is_an_upgrade_or_a_limit
from proveout_runner.plan.fingerprint import Resolved, basis_of
from proveout_runner.plan.planner import Planned, targets_of
from proveout_runner.plan.reuse import files_to_check
from proveout_runner.plan.scope import Scope
from proveout_runner.run.preparation import Images, Lookups
from proveout_runner.store.attempts import Stored, read_bases, rewrite_attempts, stored_of_experiment
from proveout_runner.store.store import Store
from proveout_runner.workers.pool import Workers

_MOST_NAMED = 10


@dataclass(frozen=True, slots=True)
class Prepared:
    """A run whose project is loaded, and whose agents and images are ready. A mode plans from this."""

    request: StartRunRequest
    catalog: Catalog
    scopes: Sequence[Scope]
    images: Images
    max_concurrency: int
    store: Store
    workers: Workers
    feed: Feed
    masker: Masker
    lookups: Lookups

    async def read_records(self) -> list[Records]:
        """For each scope, its stored attempts beside what its attempts depend on today."""
        return [await self._records(scope) for scope in self.scopes]

    async def _records(self, scope: Scope) -> Records:
        store, workers = self.store, self.workers
        targets = targets_of(scope, await self._bases(scope))
        history = await store.query(stored_of_experiment, scope.spec.id)
        await workers.digest(
            path
            for eval_id, stored in history.items()
            if eval_id in targets
            for path in files_to_check(targets[eval_id], stored)
        )
        old_bases = await store.query(
            read_bases, list({one.basis for own in history.values() for one in own})
        )
        records = Records(scope.spec.id, targets, history, workers.digests, dict(old_bases))
        accepted = [stored for _, stored in records.selected() if stored.parse().accepted]
        await workers.digest(records.reads(accepted))
        reverted = records.reverted(accepted)
        if self.request.options.dry_run:
            return records.updated(reverted)
        return await _rewrite(records, reverted, store)

    async def _bases(self, scope: Scope) -> dict[str, Basis]:
        """The basis of each function's fingerprints, by its id."""

        def image_of(name: str) -> str:
            image = self.images.by_function.get((scope.spec.id, name))
            return image if isinstance(image, str) else ""

        has_sandbox = any(map(image_of, scope.conditions))
        endpoint = await self.lookups.model_endpoint(scope.spec, has_sandbox=has_sandbox)
        bases = {}
        for function, conditions in scope.conditions.items():
            judge = judge_endpoint_key(conditions.judge) if conditions.function.uses_judge else ""
            await self.workers.digest(filter(None, [judge]))
            verifiers = list(filter(None, map(image_of, conditions.function.verifier_environments)))
            resolved = Resolved(image_of(function), verifiers, endpoint, self.workers.digests.get(judge, ""))
            bases[function] = basis_of(conditions, resolved, self.request.settings, self.masker.text)
        return bases


class Pending(NamedTuple):
    """One experiment's attempts that wait for changes to be accepted."""

    records: Records
    stale: Mapping[Place, Stale]

    async def accept(self, names: Collection[str], store: Store, workers: Workers) -> Records:
        if "proveout" in names:
            await _presume(self.records, workers)
        return await _rewrite(self.records, self.records.accepted(self.stale, names, time.time()), store)


async def _rewrite(records: Records, changed: Sequence[Stored], store: Store) -> Records:
    if changed:
        await store.query(rewrite_attempts, records.experiment, changed, records.bases)
    return records.updated(changed)


async def accept_changes(
    experiments: Sequence[Records], names: Sequence[str], store: Store, workers: Workers
) -> AcceptResponse:
    """Keeps stored attempts across the named changes, and says what is left. With no names, it only lists."""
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
    experiments: Sequence[Records], plans: Sequence[Planned], prepared: Prepared
) -> tuple[Question, list[Pending]] | None:
    """What to ask before these plans are paid for, and what the answer "keep" accepts in each experiment."""
    if not any(planned.todo for planned in plans):
        return None
    if not any(_was_paid_for(stored) for records in experiments for _, stored in records.selected()):
        return None
    pending = []
    asked: list[Stale] = []
    for records, planned in zip(experiments, plans, strict=True):
        found = (await _pending(records, prepared.workers)).stale if planned.todo else {}
        found = {at: one for at, one in found.items() if all(map(is_an_upgrade_or_a_limit, one.names))}
        pending.append(Pending(records, found))
        asked += (
            one
            for (eval_id, number), one in found.items()
            if number in planned.todo.get(eval_id, ())
            and one.is_worth_keeping
            and one.stored.seq not in planned.rule.unvouched
        )
    attempts = [one.stored for one in asked]
    if not any(map(_was_paid_for, attempts)):
        return None
    question = Question(
        changes=sorted(set().union(*(one.names for one in asked))),
        attempts=len(attempts),
        forecast_cost=_cost(attempts),
        forecast_seconds=sum(one.duration for one in attempts) / min(prepared.max_concurrency, len(attempts)),
    )
    return question, pending


async def _pending(records: Records, workers: Workers) -> Pending:
    await workers.digest(records.reads(stored for _, stored in records.selected()))
    return Pending(records, records.stale())


async def _presume(records: Records, workers: Workers) -> None:
    """Finds all that the attempts of version 0.1.0 may have depended on, of which they have no record."""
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
    """Refuses a name that no attempt depends on.

    One that has not changed is no mistake, so that a script can accept it each time.
    """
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
    """Whether the attempt had a cost, or used tokens that have no price."""
    attempt = stored.parse()
    return bool(attempt.cost or attempt.judge_cost) or (stored.cost is None and attempt.HasField("usage"))


def _cost(attempts: Sequence[Stored]) -> float | None:
    return sum((one.cost or 0.0) + one.attempt.judge_cost for one in attempts) or None
