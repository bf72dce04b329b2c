"""What the other runs on a store hold, and which of their results this run may reuse."""

from collections.abc import Iterable, Mapping, Sequence

from proveout_common.rpc.faults import Fault
from proveout_runner.model.scheduling import PairId, Ticket
from proveout_runner.plan.planner import Planned
from proveout_runner.plan.reuse import files_to_check
from proveout_runner.store.attempts import Stored, stored_by_others
from proveout_runner.store.leases import LeaseHolder
from proveout_runner.store.store import Store
from proveout_runner.workers.pool import Workers

# Attempts that can be reused: for each pair that has any, by number.
Found = Mapping[PairId, Mapping[int, Stored]]


class Rivals:
    def __init__(
        self,
        plans: Mapping[str, Planned],
        store: Store,
        holder: LeaseHolder,
        workers: Workers,
        *,
        reuse: bool,
    ) -> None:
        self._plans = plans
        self._store = store
        self._holder = holder
        self._workers = workers
        self._reuse = reuse

    async def leased(self) -> set[PairId]:
        return await self._store.call(self._holder.leased_elsewhere)

    async def reusable(self, pair: PairId, stored: Sequence[Stored]) -> Found:
        if not (self._reuse and stored):
            return {}
        experiment, eval_id = pair
        target = self._plans[experiment].targets[eval_id]
        await self._workers.digest(files_to_check(target, stored))
        found = self._plans[experiment].rule.reusable(target, stored)
        return {pair: found} if found else {}

    async def results(self, pairs: Iterable[PairId]) -> Found:
        """It takes no lease, as a plan takes none to reuse."""
        evals: dict[str, set[str]] = {}
        for experiment, eval_id in pairs:
            evals.setdefault(experiment, set()).add(eval_id)
        found: dict[PairId, Mapping[int, Stored]] = {}
        for experiment, own in evals.items():
            stored = await self._store.query(stored_by_others, self._holder.run, experiment, list(own))
            for eval_id, attempts in stored.items():
                found |= await self.reusable((experiment, eval_id), attempts)
        return found

    async def rule_out(self, tickets: Sequence[Ticket]) -> set[Ticket]:
        """Those that another run has stored since the plan, or may take, as it works on their experiment."""
        try:
            shared = {experiment for experiment, _ in await self.leased()}
            found = await self.results(ticket[:2] for ticket in tickets if ticket.experiment not in shared)
        except Fault:
            # The claims will meet it too, and they decide what it means for the run.
            return set(tickets)
        return {one for one in tickets if one.experiment in shared or one.number in found.get(one[:2], ())}
