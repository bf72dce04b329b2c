"""What the runs of a group have spent, so that they can share a budget."""

from collections.abc import Mapping
from typing import NamedTuple

from proveout_runner.store.database import Database, insert


class Account(NamedTuple):
    """One run's part in a group. Each run writes only its own rows, so none waits for another."""

    group: str
    # Its id, which outlasts a cleaning as its number does not.
    run: str

    def record(self, database: Database, totals: Mapping[str, float]) -> None:
        """Sets all that the run has spent on each of these experiments."""
        rows = [(self.group, experiment, self.run, total) for experiment, total in totals.items()]
        replace = "ON CONFLICT (run_group, experiment, run) DO UPDATE SET dollars = excluded.dollars"
        insert(database, "spending", rows, replace)

    def spent_by_others(self, database: Database, experiment: str) -> float:
        query = "SELECT sum(dollars) FROM spending WHERE run_group = ? AND experiment = ? AND run != ?"
        return float(database.execute(query, (self.group, experiment, self.run))[0][0] or 0)
