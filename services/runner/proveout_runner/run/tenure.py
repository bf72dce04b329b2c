"""A run's tenure in the store: its requests go in groups, one transaction each, with a heartbeat between."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Self

from proveout_common.faults import Fault, as_fault
from proveout_common.processes import own_identity
from proveout_protos.model_pb2 import RunResult
from proveout_protos.runner_pb2 import RunRecord
from proveout_runner.plan.planner import Planned
from proveout_runner.schedule.messages import Claim
from proveout_runner.store.attempts import insert_bases, insert_reuses
from proveout_runner.store.database import Database
from proveout_runner.store.leases import Answer, Claimed, Holder, Request, Write, Written
from proveout_runner.store.runs import insert_run, update_run
from proveout_runner.store.store import Store

_BEATS_PER_LEASE = 6


class Tenure:
    def __init__(self, store: Store, holder: Holder, record: RunRecord, lease_seconds: float) -> None:
        self.holder = holder
        # Gets the answers to what was submitted, in order. If the store has failed, they are all refusals.
        self.on_answers: Callable[[Sequence[Answer], Fault | None], None] = lambda *_: None
        # Stored attempts that the run reused after it was planned.
        self.reused_late: list[int] = []
        self._store = store
        self._record = record
        self._requests: list[Request] = []
        self._wake = asyncio.Event()
        self._serving = asyncio.create_task(self._serve(lease_seconds / _BEATS_PER_LEASE))

    @classmethod
    async def open(cls, store: Store, record: RunRecord, lease_seconds: float) -> Self:
        def enter(database: Database) -> Holder:
            with database.transaction():
                holder = Holder(database, insert_run(database, record), own_identity(), lease_seconds)
                holder.beat()
            return holder

        await store.create()
        return cls(store, await store.query(enter), record, lease_seconds)

    async def record_plan(self, plans: Sequence[Planned]) -> None:
        reused = [stored.seq for planned in plans for stored in planned.reused]
        bases = dict(planned.targets[eval_id].basis for planned in plans for eval_id in planned.todo)
        self._record.planned = sum(len(planned.targets) * planned.scope.runs for planned in plans)

        def record(database: Database) -> None:
            with database.transaction():
                update_run(database, self._record)
                insert_reuses(database, self.holder.run, reused)
                insert_bases(database, bases)

        await self._store.query(record)

    def submit(self, request: Request) -> None:
        self._requests.append(request)
        self._wake.set()

    async def close(self, result: RunResult) -> None:
        self._serving.cancel()
        self._record.result.CopyFrom(result)

        def leave(database: Database) -> None:
            with database.transaction():
                insert_reuses(database, self.holder.run, self.reused_late)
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


def _refusals(requests: Sequence[Request]) -> list[Answer]:
    return [
        Claimed(request.ticket, None) if isinstance(request, Claim) else Written(request.ticket, False)
        for request in requests
        if isinstance(request, Claim | Write)
    ]
