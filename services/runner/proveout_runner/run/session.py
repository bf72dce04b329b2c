"""A run's session with the store: its record, its heartbeat, and its claims and commits.

All requests that are ready go in one transaction.
"""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Self

from proveout_common.host.processes import own_identity
from proveout_common.rpc.faults import Fault, as_fault
from proveout_protos.model_pb2 import RunResult
from proveout_protos.runner_pb2 import FoundPace, RunRecord
from proveout_runner.model.scheduling import Claim, Spend, Spending
from proveout_runner.plan.planner import Planned
from proveout_runner.store.attempts import insert_bases, insert_reuses
from proveout_runner.store.database import Database, Locks
from proveout_runner.store.leases import Account, Answer, Claimed, LeaseHolder, Request, Write, Written
from proveout_runner.store.runs import insert_run, update_run
from proveout_runner.store.store import Store

_BEATS_PER_LEASE = 6


class StoreSession:
    def __init__(self, store: Store, holder: LeaseHolder, record: RunRecord, lease_seconds: float) -> None:
        self.holder = holder
        # Gets the answers to what was submitted, in order. If the store has failed, they are all refusals.
        self.on_answers: Callable[[Sequence[Answer], Fault | None], None] = lambda *_: None
        # Stored attempts that the run reused after it was planned.
        self.reused_late: list[int] = []
        self._store = store
        self._record = record
        self._experiments: list[str] = []
        self._spent: dict[str, Spending] = {}
        self._requests: list[Request] = []
        self._wake = asyncio.Event()
        self._serving = asyncio.create_task(self._serve(lease_seconds / _BEATS_PER_LEASE))

    @classmethod
    async def open(
        cls, store: Store, record: RunRecord, holder_type: type[LeaseHolder], lease_seconds: float
    ) -> Self:
        """Records the run, and starts its heartbeat."""

        def enter(database: Database) -> LeaseHolder:
            process = own_identity(across_hosts=database.is_remote)
            with database.transaction(Locks()):
                run = insert_run(database, record)
                holder = holder_type(database, run, process, lease_seconds, account=_account(record))
                holder.enter()
            return holder

        await store.create()
        return cls(store, await store.query(enter), record, lease_seconds)

    async def record_plan(self, plans: Sequence[Planned]) -> None:
        """Stores how many attempts the run has, and which stored ones it reuses."""
        reused = [stored.seq for planned in plans for stored in planned.reused]
        bases = dict(planned.targets[eval_id].basis for planned in plans for eval_id in planned.todo)
        self._record.planned = sum(planned.total for planned in plans)
        self._record.early_exit.extend(planned.scope.spec.id for planned in plans if planned.cut_short)
        self._record.stopped_early.extend(planned.scope.spec.id for planned in plans if planned.stopped_early)
        self._experiments = [planned.scope.spec.id for planned in plans]
        locks = Locks(experiments=[planned.scope.spec.id for planned in plans if planned.reused])

        def record(database: Database) -> None:
            with database.transaction(locks):
                update_run(database, self._record)
                insert_reuses(database, self.holder.run, reused)
                insert_bases(database, bases)

        await self._store.query(record)

    def record_paces(self, paces: Sequence[FoundPace]) -> None:
        """Has them stored with the run's result."""
        self._record.paces.extend(paces)

    def spend(self, spend: Spend) -> None:
        """Tells the other runs of its group, if it has one, what the run has spent."""
        if self._record.options.group:
            self._spent[spend.experiment] = spend.total
            self.submit(spend)

    def submit(self, request: Request) -> None:
        """Queues a request. Its answer, if it has one, goes to `on_answers`."""
        self._requests.append(request)
        self._wake.set()

    async def close(self, result: RunResult) -> None:
        """Records the result, and gives up all that the run holds."""
        self._serving.cancel()
        self._record.result.CopyFrom(result)

        def leave(database: Database) -> None:
            with database.transaction(Locks(experiments=self._experiments if self.reused_late else ())):
                insert_reuses(database, self.holder.run, self.reused_late)
                if account := _account(self._record):
                    account.record(database, self._spent)
                update_run(database, self._record)
                self.holder.leave()

        await self._store.query(leave)

    async def _serve(self, beat_interval: float) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(beat_interval):
                    await self._wake.wait()
            # Lets the attempts that end in this tick join the group.
            await asyncio.sleep(0)
            self._wake.clear()
            requests, self._requests = self._requests, []
            await self._exchange(requests)

    async def _exchange(self, requests: Sequence[Request]) -> None:
        try:
            answers = await self._store.call(lambda: self.holder.exchange(requests))
        except Exception as error:
            self.on_answers(_refusals(requests), as_fault(error))
        else:
            self.on_answers(answers, None)


def _account(record: RunRecord) -> Account | None:
    return Account(record.options.group, record.id) if record.options.group else None


def _refusals(requests: Sequence[Request]) -> list[Answer]:
    return [
        Claimed(request.ticket, None) if isinstance(request, Claim) else Written(request.ticket, False)
        for request in requests
        if isinstance(request, Claim | Write)
    ]
