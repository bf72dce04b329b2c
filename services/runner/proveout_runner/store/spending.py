"""What the runs of a group have spent and have in flight, so that they can share a budget."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from proveout_runner.model.scheduling import Budget, Spending
from proveout_runner.store.database import Database, insert


class Account(NamedTuple):
    """One run's part in a group. Each run writes only its own rows."""

    group: str
    # Its id, which outlasts a cleaning as its number does not.
    run: str

    def record(self, database: Database, totals: Mapping[str, Spending]) -> None:
        """Sets all that the run has spent on each of these experiments."""
        rows = [(self.group, experiment, self.run, *total) for experiment, total in totals.items()]
        replace = (
            "ON CONFLICT (run_group, experiment, run) DO UPDATE "
            "SET dollars = excluded.dollars, priced = excluded.priced, unpriced = excluded.unpriced"
        )
        insert(database, "spending", rows, replace)

    def spent_by_others(self, database: Database, experiment: str) -> Spending:
        return self._spent(database, experiment, but=self.run)

    def must_wait(self, database: Database, experiment: str, budget: Budget, live: Collection[int]) -> bool:
        """Whether what is left of the budget is reserved for the attempts that the group has in flight."""
        # Slots first: an attempt that ends between the two queries is then counted twice, and not missed.
        query = "SELECT run, count(*) FROM slots WHERE experiment = ? AND run_group = ? GROUP BY run"
        held = database.execute(query, (experiment, self.group))
        in_flight = sum(count for run, count in held if run in live)
        spent = self._spent(database, experiment)
        return not (budget.is_spent(spent.dollars) or budget.has_room(spent, in_flight))

    def _spent(self, database: Database, experiment: str, but: str = "") -> Spending:
        query = (
            "SELECT sum(dollars), sum(priced), sum(unpriced) FROM spending "
            "WHERE run_group = ? AND experiment = ? AND run != ?"
        )
        (sums,) = database.execute(query, (self.group, experiment, but))
        return Spending() if sums[0] is None else Spending(*sums)
