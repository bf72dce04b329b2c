"""One run's hold on the store: its heartbeat, leases, slots and fenced commits.

A lease carries a token that is new each time it is taken. An attempt is committed only if the lease
still has the token that it started under, so a run that lost a lease cannot store a second result,
even after it has taken that lease again.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from proveout_common.processes import is_gone
from proveout_runner.schedule.messages import Claim, FreeSlot, Release, Ticket
from proveout_runner.store.attempts import NewAttempt, Stored, insert_attempts, stored_by_others
from proveout_runner.store.database import Database, execute_in, insert

LEASE_SECONDS = 30.0

_PairId = tuple[str, str]
_Lease = tuple[int, int]


@dataclass(slots=True)
class Write:
    """Commit this attempt, if the lease still has this token."""

    ticket: Ticket
    token: int
    new: NewAttempt


@dataclass(slots=True)
class Written:
    ticket: Ticket
    accepted: bool


@dataclass(slots=True)
class Claimed:
    ticket: Ticket
    # None if the claim was denied.
    token: int | None
    # Why it was denied: another run has the lease. Otherwise there was no slot.
    leased: bool = False
    took_over: bool = False
    # What other runs have stored for the pair, newest first.
    stored: Sequence[Stored] = ()


Request = Claim | FreeSlot | Release | Write
Answer = Claimed | Written


class Holder:
    def __init__(
        self,
        database: Database,
        run: int,
        process: str,
        lease_seconds: float = LEASE_SECONDS,
        gone: Callable[[str], bool] = is_gone,
    ) -> None:
        self._database = database
        self.run = run
        self._process = process
        self._lease_seconds = lease_seconds
        self._gone = gone
        self._tokens = itertools.count(1)
        self._last_beat: float | None = None
        self._patient_until = 0.0

    def exchange(self, requests: Sequence[Request]) -> list[Answer]:
        """Beats, and carries the requests out in order, in one transaction."""
        with self._database.transaction():
            self.beat()
            if not requests:
                return []
            live = self._live_runs()
            before = self._read_leases(requests)
            leases = dict(before)
            answers: list[Answer] = []
            accepted = []
            for request in requests:
                if isinstance(request, Claim):
                    answers.append(self._claim(request, leases, live))
                elif isinstance(request, Write):
                    holds = leases.get(request.ticket[:2]) == (self.run, request.token)
                    answers.append(Written(request.ticket, holds))
                    accepted += [request.new] * holds
                elif isinstance(request, Release):
                    self._release((request.experiment, request.eval), leases)
                else:
                    self._free_slot(request.ticket)
            insert_attempts(self._database, self.run, accepted)
            self._write_leases(before, leases)
            self._add_stored([answer for answer in answers if isinstance(answer, Claimed) and answer.token])
        return answers

    def leased_elsewhere(self) -> set[_PairId]:
        others = list(self._live_runs() - {self.run})
        return set(execute_in(self._database, "SELECT experiment, eval FROM leases WHERE run IN", (), others))

    def owe_teardown(self, experiment: str) -> None:
        with self._database.transaction():
            insert(self._database, "teardowns", [(experiment, self.run)], "ON CONFLICT DO NOTHING")

    def settle_teardown(self, experiment: str) -> None:
        with self._database.transaction():
            self._database.execute(
                "DELETE FROM teardowns WHERE experiment = ? AND run = ?", (experiment, self.run)
            )

    def adopt_teardowns(self) -> list[str]:
        """Takes on the teardowns that dead runs still owed, and returns their experiments."""
        if not self._database.execute("SELECT 1 FROM teardowns LIMIT 1"):
            return []
        with self._database.transaction():
            live = self._live_runs()
            owed = [row for row in self._database.execute("SELECT * FROM teardowns") if row[1] not in live]
            for row in owed:
                self._database.execute("DELETE FROM teardowns WHERE experiment = ? AND run = ?", row)
            experiments = sorted({experiment for experiment, _ in owed})
            rows = [(experiment, self.run) for experiment in experiments]
            insert(self._database, "teardowns", rows, "ON CONFLICT DO NOTHING")
        return experiments

    def leave(self) -> None:
        """Gives up all but the teardowns that it owes, and clears away the runs that are gone.
        Within the caller's transaction."""
        holders = self._database.execute("SELECT run, process FROM holders")
        runs = [run for run, process in holders if run == self.run or self._gone(process)]
        for table in ("holders", "slots"):
            execute_in(self._database, f"DELETE FROM {table} WHERE run IN", (), runs)
        self._database.execute("DELETE FROM leases WHERE run = ?", (self.run,))

    def beat(self) -> None:
        """Within the caller's transaction."""
        self._last_beat = now = self._now()
        self._database.execute(
            "INSERT INTO holders VALUES (?, ?, ?) ON CONFLICT (run) DO UPDATE SET heartbeat = ?",
            (self.run, self._process, now, now),
        )

    def _now(self) -> float:
        now = self._database.now()
        # When a laptop wakes, every run on it has been silent. The others get time to say so.
        if self._last_beat is not None and now - self._last_beat > self._lease_seconds / 2:
            self._patient_until = now + self._lease_seconds / 3
        return now

    def _live_runs(self) -> set[int]:
        now = self._now()
        lease = None if now < self._patient_until else self._lease_seconds
        return live_runs(self._database, lease, self._gone) | {self.run}

    def _claim(self, claim: Claim, leases: dict[_PairId, _Lease], live: set[int]) -> Claimed:
        ticket = claim.ticket
        owner, token = leases.get(ticket[:2], (None, 0))
        if owner != self.run and owner in live:
            return Claimed(ticket, None, leased=True)
        if claim.slots is not None and not self._take_slot(ticket, claim.slots, live):
            return Claimed(ticket, None)
        if owner != self.run:
            token = next(self._tokens)
            leases[ticket[:2]] = (self.run, token)
        return Claimed(ticket, token, took_over=owner not in (None, self.run))

    def _release(self, pair: _PairId, leases: dict[_PairId, _Lease]) -> None:
        if pair in leases and leases[pair][0] == self.run:
            del leases[pair]

    def _take_slot(self, ticket: Ticket, limit: int, live: set[int]) -> bool:
        held = self._database.execute(
            "SELECT run, count(*) FROM slots WHERE experiment = ? GROUP BY run", (ticket.experiment,)
        )
        if sum(count for run, count in held if run in live) >= limit:
            return False
        insert(self._database, "slots (experiment, eval, number, run)", [(*ticket, self.run)])
        return True

    def _free_slot(self, ticket: Ticket) -> None:
        self._database.execute(
            "DELETE FROM slots WHERE experiment = ? AND eval = ? AND number = ? AND run = ?",
            (*ticket, self.run),
        )

    def _read_leases(self, requests: Sequence[Request]) -> dict[_PairId, _Lease]:
        named = (request if isinstance(request, Release) else request.ticket for request in requests)
        query = "SELECT eval, run, token FROM leases WHERE experiment = ? AND eval IN"
        return {
            (experiment, eval_id): (run, token)
            for experiment, evals in _by_experiment([(one.experiment, one.eval) for one in named]).items()
            for eval_id, run, token in execute_in(self._database, query, (experiment,), evals)
        }

    def _write_leases(self, before: dict[_PairId, _Lease], after: dict[_PairId, _Lease]) -> None:
        stale = [pair for pair, lease in before.items() if after.get(pair) != lease]
        for experiment, evals in _by_experiment(stale).items():
            execute_in(
                self._database, "DELETE FROM leases WHERE experiment = ? AND eval IN", (experiment,), evals
            )
        taken = [(*pair, *lease) for pair, lease in after.items() if before.get(pair) != lease]
        insert(self._database, "leases", taken)

    def _add_stored(self, granted: Sequence[Claimed]) -> None:
        stored = {
            experiment: stored_by_others(self._database, self.run, experiment, evals)
            for experiment, evals in _by_experiment([claimed.ticket[:2] for claimed in granted]).items()
        }
        for claimed in granted:
            claimed.stored = stored[claimed.ticket.experiment].get(claimed.ticket.eval, ())


def live_runs(
    database: Database, lease_seconds: float | None, gone: Callable[[str], bool] = is_gone
) -> set[int]:
    """The runs whose process is not known to be gone and, given a lease, that were not silent past it."""
    now = database.now()
    return {
        run
        for run, process, heartbeat in database.execute("SELECT run, process, heartbeat FROM holders")
        if (lease_seconds is None or now - heartbeat <= lease_seconds) and not gone(process)
    }


def _by_experiment(pairs: Sequence[_PairId]) -> dict[str, list[str]]:
    evals = defaultdict(list)
    for experiment, eval_id in dict.fromkeys(pairs):
        evals[experiment].append(eval_id)
    return evals
