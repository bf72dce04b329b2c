"""One run's hold on the store: its heartbeat, leases, slots and fenced commits.

A lease carries a token that is new each time it is taken. An attempt is committed only if the lease
still has the token that it started under, so a run that lost a lease cannot store a second result,
even after it has taken that lease again.

An exchange whose commit was never acknowledged leaves a receipt if it took effect, so repeating it is safe.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from proveout_common.host.processes import is_gone
from proveout_runner.model.scheduling import Budget, Claim, FreeSlot, PairId, Release, Spend, Spending, Ticket
from proveout_runner.store.attempts import NewAttempt, Stored, insert_attempts, stored_by_others
from proveout_runner.store.database import Database, Locks, execute_in, insert

LEASE_SECONDS = 30.0

_Lease = tuple[int, int]


class Account(NamedTuple):
    """One run's share of a budget that a group of runs has in common. Each run writes only its own rows."""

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


@dataclass(slots=True)
class Write:
    """A request to commit this attempt, if the lease still has this token."""

    ticket: Ticket
    token: int
    new: NewAttempt


@dataclass(slots=True)
class Written:
    """The answer to a Write."""

    ticket: Ticket
    accepted: bool


@dataclass(slots=True)
class Claimed:
    """The answer to a Claim."""

    ticket: Ticket
    # None if the claim was denied.
    token: int | None
    # Why it was denied: another run has the lease. Otherwise there was no slot, or no room in the budget.
    leased: bool = False
    took_over: bool = False
    # What other runs have stored for the pair, newest first.
    stored: Sequence[Stored] = ()
    # On the experiment, by the other runs of the group.
    spent_by_others: Spending | None = None


Request = Claim | FreeSlot | Release | Write | Spend
Answer = Claimed | Written


@dataclass(slots=True)
class _Exchange:
    number: int
    requests: Sequence[Request]
    answers: Sequence[Answer] = ()


class LeaseHolder:
    """Takes and gives up one run's leases and slots, and commits its attempts, on the store's thread."""

    def __init__(
        self,
        database: Database,
        run: int,
        process: str,
        lease_seconds: float = LEASE_SECONDS,
        gone: Callable[[str], bool] = is_gone,
        account: Account | None = None,
    ) -> None:
        self._database = database
        self.run = run
        self._process = process
        self._lease_seconds = lease_seconds
        self._gone = gone
        self._account = account
        self._tokens = itertools.count(1)
        self._numbers = itertools.count(1)
        self._unsettled: _Exchange | None = None
        self._last_beat: float | None = None
        self._last_seen = self._patient_until = 0.0
        # Whether to look at leases before locking them. SQLite has one lock, so there it gains nothing.
        self._has_rivals = False

    def exchange(self, requests: Sequence[Request]) -> Sequence[Answer]:
        """Carries the requests out in order, in one transaction, and beats.
        Called again with the same list after a failure, it still carries them out only once."""
        exchange = self._unsettled
        if exchange is None or exchange.requests is not requests:
            exchange = self._unsettled = _Exchange(next(self._numbers), requests)
            self._transact(exchange)
        elif self._receipt() != exchange.number:
            self._transact(exchange)
        self._unsettled = None
        return exchange.answers

    def leased_elsewhere(self) -> set[PairId]:
        others = list(self._live_runs() - {self.run})
        return set(execute_in(self._database, "SELECT experiment, eval FROM leases WHERE run IN", (), others))

    def owe_teardown(self, experiment: str) -> None:
        """Records that a setup is to run, so that another run can tear it down if this one dies."""
        with self._database.transaction(Locks()):
            insert(self._database, "teardowns", [(experiment, self.run)], "ON CONFLICT DO NOTHING")

    def settle_teardown(self, experiment: str) -> None:
        with self._database.transaction(Locks()):
            self._database.execute(
                "DELETE FROM teardowns WHERE experiment = ? AND run = ?", (experiment, self.run)
            )

    def doubts_a_teardown(self) -> bool:
        """Whether a run that owes a teardown is silent, but has not yet had its time to speak."""
        owing = {run for (run,) in self._database.execute("SELECT run FROM teardowns")}
        beating = live_runs(self._database, self._lease_seconds, self._gone, owing)
        return bool(self._live_runs(owing) - beating - {self.run})

    def adopt_teardowns(self) -> list[str]:
        """Takes on the teardowns that dead runs still owed. Returns the experiments for which it owes one."""
        owed = self._database.execute("SELECT experiment, run FROM teardowns")
        live = self._live_runs({run for _, run in owed})
        orphaned = [row for row in owed if row[1] not in live]
        if orphaned:
            with self._database.transaction(Locks(experiments=[experiment for experiment, _ in orphaned])):
                where = "FROM teardowns WHERE experiment = ? AND run = ?"
                # Another run may have been quicker.
                for row in (row for row in orphaned if self._database.execute(f"SELECT 1 {where}", row)):
                    self._database.execute(f"DELETE {where}", row)
                    insert(self._database, "teardowns", [(row[0], self.run)], "ON CONFLICT DO NOTHING")
        own = self._database.execute("SELECT experiment FROM teardowns WHERE run = ?", (self.run,))
        return sorted(experiment for (experiment,) in own)

    def leave(self) -> None:
        """Gives up all but the teardowns that it owes, and clears away the runs that are gone.
        Within the caller's transaction."""
        holders = self._database.execute("SELECT run, process FROM holders")
        runs = [run for run, process in holders if run == self.run or self._gone(process)]
        for table in ("holders", "slots"):
            execute_in(self._database, f"DELETE FROM {table} WHERE run IN", (), runs)
        self._database.execute("DELETE FROM leases WHERE run = ?", (self.run,))

    def enter(self) -> None:
        """Registers the run with its first heartbeat, within the caller's transaction."""
        self._last_beat = now = self._database.now()
        self._beat(now)
        # For all that a newcomer knows, the database has only just come back.
        if self._database.is_remote:
            self._patient_until = now + self._lease_seconds / 3

    def _transact(self, exchange: _Exchange) -> None:
        requests = exchange.requests
        pairs = [
            (request.experiment, request.eval) if isinstance(request, Release) else request.ticket[:2]
            for request in requests
            if not isinstance(request, Spend)
        ]
        limited = {
            one.ticket.experiment for one in requests if isinstance(one, Claim) and self._needs_slot(one)
        }
        elsewhere = self._held_by_others(pairs) if self._has_rivals else set()
        pairs = [pair for pair in pairs if pair not in elsewhere]
        # Runs that divide work are denied most of their claims, and that need not cost a lock or a write.
        if not pairs and requests and not self._beat_is_due():
            claims = [request for request in requests if isinstance(request, Claim)]
            if len(claims) == len(requests):
                exchange.answers = [Claimed(claim.ticket, None, leased=True) for claim in claims]
                return
        with self._database.transaction(Locks(pairs, slots=limited)):
            now = self._now()
            before = self._read_leases(pairs)
            live = self._live_runs(None if limited else {run for run, _ in before.values()})
            exchange.answers = self._carry_out(requests, before, live, elsewhere)
            self._beat(now, exchange.number)
        self._last_beat = now

    def _held_by_others(self, pairs: Sequence[PairId]) -> set[PairId]:
        """The pairs that live runs hold, read without locks. The next poll finds one let go meanwhile."""
        owners = {pair: run for pair, (run, _) in self._read_leases(pairs).items() if run != self.run}
        live = self._live_runs(set(owners.values())) if owners else set()
        return {pair for pair, run in owners.items() if run in live}

    def _beat_is_due(self) -> bool:
        return self._last_beat is None or self._last_seen - self._last_beat > self._lease_seconds / 12

    def _carry_out(
        self,
        requests: Sequence[Request],
        before: dict[PairId, _Lease],
        live: set[int],
        elsewhere: set[PairId],
    ) -> list[Answer]:
        leases = dict(before)
        answers: list[Answer] = []
        accepted = []
        for request in requests:
            if isinstance(request, Claim):
                if elsewhere and request.ticket[:2] in elsewhere:
                    answers.append(Claimed(request.ticket, None, leased=True))
                else:
                    answers.append(self._claim(request, leases, live))
            elif isinstance(request, Write):
                holds = leases.get(request.ticket[:2]) == (self.run, request.token)
                answers.append(Written(request.ticket, holds))
                accepted += [request.new] * holds
            elif isinstance(request, Release):
                self._release((request.experiment, request.eval), leases)
            elif isinstance(request, Spend):
                if self._account:
                    self._account.record(self._database, {request.experiment: request.total})
            else:
                self._free_slot(request.ticket)
        insert_attempts(self._database, self.run, accepted)
        self._write_leases(before, leases)
        self._add_stored([answer for answer in answers if isinstance(answer, Claimed) and answer.token])
        return answers

    def _receipt(self) -> int | None:
        """The number of the last exchange that was committed.

        Its beat waits for a commit that is still under way, since that wrote the same row. It needs no lock,
        so a run that is kept waiting for one does not fall silent.
        """
        with self._database.transaction(Locks()):
            self._beat(now := self._now())
            ((receipt,),) = self._database.execute("SELECT receipt FROM holders WHERE run = ?", (self.run,))
        self._last_beat = now
        return None if receipt is None else int(receipt)

    def _beat(self, now: float, receipt: int | None = None) -> None:
        self._database.execute(
            "INSERT INTO holders VALUES (?, ?, ?, ?) ON CONFLICT (run) DO UPDATE "
            "SET heartbeat = excluded.heartbeat, receipt = coalesce(excluded.receipt, holders.receipt)",
            (self.run, self._process, now, receipt),
        )

    def _now(self) -> float:
        self._last_seen = now = self._database.now()
        # When a laptop wakes or a database comes back, all have been silent. They get time to say so.
        if self._last_beat is not None and now - self._last_beat > self._lease_seconds / 2:
            self._patient_until = now + self._lease_seconds / 3
        return now

    def _live_runs(self, among: set[int] | None = None) -> set[int]:
        now = self._now()
        lease = None if now < self._patient_until else self._lease_seconds
        others = None if among is None else among - {self.run}
        return live_runs(self._database, lease, self._gone, others, now) | {self.run}

    def _claim(self, claim: Claim, leases: dict[PairId, _Lease], live: set[int]) -> Claimed:
        ticket = claim.ticket
        owner, token = leases.get(ticket[:2], (None, 0))
        if owner != self.run and owner in live:
            self._has_rivals = self._database.is_remote
            return Claimed(ticket, None, leased=True)
        if self._needs_slot(claim) and not self._take_slot(claim, live):
            return Claimed(ticket, None)
        if owner != self.run:
            token = next(self._tokens)
            leases[ticket[:2]] = (self.run, token)
        return Claimed(ticket, token, took_over=owner not in (None, self.run))

    def _release(self, pair: PairId, leases: dict[PairId, _Lease]) -> None:
        if pair in leases and leases[pair][0] == self.run:
            del leases[pair]

    def _needs_slot(self, claim: Claim) -> bool:
        return claim.slots is not None or bool(self._account and claim.budget)

    def _take_slot(self, claim: Claim, live: set[int]) -> bool:
        ticket, account = claim.ticket, self._account
        if (limit := claim.slots) is not None:
            held = self._database.execute(
                "SELECT run, count(*) FROM slots WHERE experiment = ? GROUP BY run", (ticket.experiment,)
            )
            if sum(count for run, count in held if run in live) >= limit:
                return False
        if (
            account
            and claim.budget
            and account.must_wait(self._database, ticket.experiment, claim.budget, live)
        ):
            return False
        row = (*ticket, self.run, account and account.group)
        insert(self._database, "slots (experiment, eval, number, run, run_group)", [row])
        return True

    def _free_slot(self, ticket: Ticket) -> None:
        self._database.execute(
            "DELETE FROM slots WHERE experiment = ? AND eval = ? AND number = ? AND run = ?",
            (*ticket, self.run),
        )

    def _read_leases(self, pairs: Sequence[PairId]) -> dict[PairId, _Lease]:
        query = "SELECT eval, run, token FROM leases WHERE experiment = ? AND eval IN"
        return {
            (experiment, eval_id): (run, token)
            for experiment, evals in _by_experiment(pairs).items()
            for eval_id, run, token in execute_in(self._database, query, (experiment,), evals)
        }

    def _write_leases(self, before: dict[PairId, _Lease], after: dict[PairId, _Lease]) -> None:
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
        if account := self._account:
            spent = {experiment: account.spent_by_others(self._database, experiment) for experiment in stored}
            for claimed in granted:
                claimed.spent_by_others = spent[claimed.ticket.experiment]


def live_runs(
    database: Database,
    lease_seconds: float | None,
    gone: Callable[[str], bool] = is_gone,
    among: Collection[int] | None = None,
    now: float | None = None,
) -> set[int]:
    """The runs whose process is not known to be gone and, given a lease, that were not silent past it."""
    now = database.now() if now is None else now
    query = "SELECT run, process, heartbeat FROM holders"
    rows = (
        database.execute(query)
        if among is None
        else execute_in(database, f"{query} WHERE run IN", (), [*among])
    )
    return {
        run
        for run, process, heartbeat in rows
        if (lease_seconds is None or now - heartbeat <= lease_seconds) and not gone(process)
    }


def _by_experiment(pairs: Sequence[PairId]) -> dict[str, list[str]]:
    evals = defaultdict(list)
    for experiment, eval_id in dict.fromkeys(pairs):
        evals[experiment].append(eval_id)
    return evals
