"""Drives the real scheduler, reducer and leases on a virtual clock, and checks their rules as it goes.

Only the attempts, the hooks and the passing of time are simulated. A broken rule raises Violation.
"""

import heapq
import itertools
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from proveout_protos.model_pb2 import VERDICT_ERRORED, VERDICT_FAILED, VERDICT_PASSED, Attempt
from proveout_runner.model import scheduling as m
from proveout_runner.store.attempts import NewAttempt, stored_by_others
from proveout_runner.store.leases import Account
from proveout_runner.store.schema import migrate
from proveout_runner.store.sqlite import SqliteDatabase

LEASE = 30.0
COST = 1.0
LONGEST_SCHEDULE = 5000.0
JUDGED = (VERDICT_PASSED, VERDICT_FAILED)


class Violation(Exception):
    def __init__(self, rule):
        super().__init__(rule)
        self.rule = rule


def require(holds, rule):
    if not holds:
        raise Violation(rule)


def passes(stored):
    return {one.number: one.verdict == VERDICT_PASSED for one in stored if one.verdict in JUDGED}


@dataclass(frozen=True)
class Subject:
    """The modules under test, so that a test can put a broken one in."""

    scheduler: object
    reducer: object
    leases: object


class World:
    def __init__(self, seed, subject):
        self.subject = subject
        self.random = rng = random.Random(seed)
        self.now = 0.0
        self.seen = Counter()
        self.database = SqliteDatabase(":memory:", clock=lambda: self.now)
        migrate(self.database)
        self.known_dead = set()
        self.executions = Counter()
        self.results = defaultdict(list)
        self.calm = rng.random() < 0.35
        self.stalled = False
        # Whether the runs share their budgets.
        self.is_group = rng.random() < 0.5
        self._agenda = []
        self._order = itertools.count()
        self.workloads = {f"x{n}": self._workload(f"x{n}") for n in range(rng.randint(1, 3))}
        self.runs = [Run(self, number) for number in range(1, rng.choice([1, 1, 2, 3, 4]) + 1)]

    def _workload(self, experiment):
        rng = self.random
        runs = rng.randint(1, 4)
        return m.Workload(
            experiment,
            {f"e{n}": list(range(runs)) for n in range(rng.randint(1, 3))},
            max_concurrency=rng.choice([None, None, 1, 2]),
            budget=None if self.calm else rng.choice([None, None, 0.0, 2.0, 5.0]),
            early_exit=rng.random() < 0.25,
            has_hooks=rng.random() < 0.3,
            estimate=rng.choice([None, None, COST]),
        )

    def later(self, delay, run, action):
        heapq.heappush(self._agenda, (self.now + delay, next(self._order), run, action))

    def play(self):
        for run in self.runs:
            self.later(self.random.choice([0, 0, self.random.uniform(0, 20)]), run, run.begin)
        while self._agenda:
            self.now, order, run, action = heapq.heappop(self._agenda)
            require(self.now < LONGEST_SCHEDULE, "work ends")
            if run.asleep_until > self.now:
                heapq.heappush(self._agenda, (run.asleep_until, order, run, action))
            elif not (run.dead or run.ended):
                action()
                self._check_widths()
        self.database.close()
        require(all(run.ended or run.dead for run in self.runs), "work ends")
        if self.calm:
            # An attempt that early exit cancelled in one run is needless in the others too.
            require(all(count == 1 for count in self.executions.values()), "nothing runs twice")
        return self.seen

    def _check_widths(self):
        for experiment, workload in self.workloads.items():
            if workload.max_concurrency:
                busy = [run.in_flight(experiment) for run in self.runs if not run.dead]
                # A run that sleeps past its lease has lost its slots, and cannot know it.
                require((max if self.stalled else sum)(busy or [0]) <= workload.max_concurrency, "width")


class Run:
    def __init__(self, world, number):
        self.world, self.random, self.number = world, world.random, number
        self.limit = self.random.randint(1, 4)
        self.dead = self.ended = False
        self.asleep_until = 0.0
        self.state = world.subject.reducer.RunState(0.0)
        self.holder = world.subject.leases.LeaseHolder(
            world.database,
            number,
            str(number),
            LEASE,
            gone=world.known_dead.__contains__,
            account=Account("group", str(number)) if world.is_group else None,
        )
        self.requests = []
        self.exchanging = False
        self.claims = 0
        self.token = None
        # Started attempts by ticket: their lease token. An attempt is known by its flight.
        self.flights = {}
        self.paused, self.cancelled = set(), set()
        self.finished = {}
        self.settled = Counter()
        self.hooks = {}
        self.spent = Counter()
        self.paid_in_full = Counter()
        self.errors = {}
        # Experiments and (experiment, eval) pairs in which nothing may start any more: the rule that says so.
        self.closed = {}
        self.last_round = {}

    def in_flight(self, experiment):
        return sum(ticket.experiment == experiment for ticket in self.flights)

    def later(self, delay, action):
        self.world.later(delay, self, action)

    def begin(self):
        world, rng = self.world, self.random
        for experiment, workload in world.workloads.items():
            total = sum(map(len, workload.todo.values()))
            self.state.apply(world.subject.reducer.Queued(experiment, total), world.now)
            if workload.budget == 0:
                self.closed[experiment] = "budget"
        self.scheduler = world.subject.scheduler.Scheduler(world.workloads.values(), self.limit)
        if not world.calm:
            for mishap, chance in ((self.crash, 0.2), (self.stall, 0.3), (self.interrupt, 0.1)):
                if rng.random() < chance:
                    self.later(rng.uniform(0, 25), mishap)
        self.beat()
        self.poll()
        actions = self.scheduler.begin()
        self.check_first_choice(actions)
        self.act(actions)

    def crash(self):
        self.dead = True
        self.world.seen["crash"] += 1
        if self.random.random() < 0.5:
            self.world.known_dead.add(str(self.number))

    def stall(self):
        self.asleep_until = self.world.now + self.random.uniform(LEASE, 3 * LEASE)
        self.world.stalled = True

    def interrupt(self):
        self.closed |= dict.fromkeys(self.world.workloads, "interrupt")
        self.tell(m.Interrupted())
        require(self.cancelled >= self.flights.keys(), "interrupt")

    # The store.

    def beat(self):
        self.holder.exchange([])
        self.later(LEASE / 6, self.beat)

    def poll(self):
        self.later(2.0, self.poll)
        if self.scheduler.needs_polling:
            leased = self.holder.leased_elsewhere()
            found = {
                (experiment, name): passes(stored)
                for experiment, name in self.scheduler.awaited - leased
                for stored in stored_by_others(self.world.database, self.number, experiment, [name]).values()
            }
            self.world.seen["polled results"] += any(found.values())
            # What was read may be out of date by the time that the scheduler hears it.
            self.later(self.random.choice([0, 0, 1.5]), lambda: self.tell(m.Polled(leased, found)))

    def submit(self, request):
        self.requests.append(request)
        if not self.exchanging:
            self.exchanging = True
            self.later(self.random.uniform(0, 0.3), self.exchange)

    def exchange(self):
        requests, self.requests = self.requests, []
        answers = self.holder.exchange(requests)
        for answer in answers:
            if getattr(answer, "accepted", False):
                self.record(answer.ticket)
        self.later(self.random.uniform(0, 0.3), lambda: self.answer(answers))

    def record(self, ticket):
        results = self.world.results[ticket]
        require(
            not any(verdict in JUDGED or run == self.number for run, verdict in results), "committed once"
        )
        results.append((self.number, self.finished[ticket].new.attempt.verdict))

    def answer(self, answers):
        for answer in answers:
            if hasattr(answer, "accepted"):
                self.world.seen["fenced"] += not answer.accepted
                self.tell((m.Committed if answer.accepted else m.Refused)(answer.ticket))
                continue
            self.claims -= 1
            self.token = answer.token
            self.world.seen["takeover"] += answer.took_over
            found = passes(answer.stored)
            self.tell(
                m.Granted(answer.ticket, found, answer.spent_by_others)
                if answer.token
                else m.Denied(answer.ticket, answer.leased)
            )
        self.exchanging = bool(self.requests)
        if self.requests:
            self.later(0, self.exchange)
        self.end_if_done()

    # The scheduler.

    def tell(self, event):
        self.act(self.scheduler.handle(event))

    def act(self, actions):
        for action in actions:
            name = type(action).__name__
            self.world.seen[action.reason if name == "Skip" else name] += 1
            if name in ("Start", "Reuse", "Requeue", "Skip", "Elsewhere", "Starved"):
                self.state.apply(action, self.world.now)
            getattr(self, f"on_{name}", lambda _: None)(action)
        self.check_counts()
        self.check_slots()
        self.check_early_exit()
        self.end_if_done()

    def on_Claim(self, action):
        self.claims += 1
        self.submit(action)

    def on_Spend(self, action):
        self.submit(action)

    def on_FreeSlot(self, action):
        self.submit(action)

    def on_Release(self, action):
        self.submit(action)

    def on_Commit(self, action):
        self.submit(self.finished[action.ticket])

    def on_Announce(self, action):
        ticket = action.ticket
        verdict = self.finished.pop(ticket).new.attempt.verdict
        require((self.number, verdict) in self.world.results[ticket], "announced after commit")
        self.state.apply(self.world.subject.reducer.Judged(ticket, verdict), self.world.now)
        self.settle(ticket, verdict == VERDICT_PASSED)

    def on_Reuse(self, action):
        verdicts = [verdict for _, verdict in self.world.results[action.ticket] if verdict in JUDGED]
        require(verdicts, "reuses what is stored")
        self.settle(action.ticket, VERDICT_PASSED in verdicts)

    def settle(self, ticket, passed):
        self.settled[ticket] += 1
        require(self.settled[ticket] == 1, "one result each")
        if passed and self.world.workloads[ticket.experiment].early_exit:
            self.closed[ticket[:2]] = "early exit"

    def on_Requeue(self, action):
        self.finished.pop(action.ticket, None)

    def on_Skip(self, action):
        if action.reason is m.SkipReason.EARLY_EXIT:
            require("early exit" in self.closed.values(), "early exit")

    def on_RunSetup(self, action):
        experiment = action.experiment
        require(experiment not in self.hooks, "hooks")
        self.hooks[experiment] = "setting up"
        failed = not self.world.calm and self.random.random() < 0.2

        def end():
            self.hooks[experiment] = "failed" if failed else "up"
            self.tell(m.SetupEnded(experiment, failed))

        self.later(self.random.uniform(0, 5), end)

    def on_RunTeardown(self, action):
        experiment = action.experiment
        require(self.hooks[experiment] in ("up", "failed") and not self.in_flight(experiment), "hooks")
        self.hooks[experiment] = "down"
        self.later(self.random.uniform(0, 2), lambda: self.tell(m.TeardownEnded(experiment)))

    # Attempts.

    def on_Start(self, action):
        ticket, world = action.ticket, self.world
        if rule := self.closed.get(ticket.experiment) or self.closed.get(ticket[:2]):
            raise Violation(rule)
        if world.workloads[ticket.experiment].has_hooks:
            require(self.hooks.get(ticket.experiment) in ("up", "failed"), "hooks")
        if len(world.runs) == 1:
            require(ticket.number >= self.last_round.get(ticket.experiment, 0), "round-major")
            self.last_round[ticket.experiment] = ticket.number
        if not world.stalled:
            require(not any(verdict in JUDGED for _, verdict in world.results[ticket]), "nothing runs twice")
        world.executions[ticket] += 1
        self.flights[ticket] = [self.token]
        self.check_reserved(ticket.experiment)
        self.work(ticket)

    def step(self, ticket, delay, action):
        flight = self.flights[ticket]
        self.later(delay, lambda: self.flights.get(ticket) is flight and action(ticket))

    def work(self, ticket):
        self.step(
            ticket, self.random.uniform(0, 8), self.back_off if self.random.random() < 0.2 else self.finish
        )

    def back_off(self, ticket):
        self.paused.add(ticket)
        self.step(ticket, self.random.uniform(0, 8), lambda ticket: self.tell(m.Rested(ticket)))
        self.tell(m.Paused(ticket))

    def on_Resume(self, action):
        self.paused.remove(action.ticket)
        self.work(action.ticket)

    def on_Cancel(self, action):
        require(action.ticket in self.flights, "cancels what runs")
        self.cancelled.add(action.ticket)
        self.step(action.ticket, self.random.uniform(0, 1), self.abandon)

    def abandon(self, ticket):
        self.land(ticket, 0.5)
        self.tell(m.Abandoned(ticket, 0.5))

    def land(self, ticket, cost):
        self.paused.discard(ticket)
        self.cancelled.discard(ticket)
        self.spent[ticket.experiment] += cost
        budget = self.world.workloads[ticket.experiment].budget
        if budget is not None and self.spent[ticket.experiment] >= budget:
            self.closed.setdefault(ticket.experiment, "budget")
        return self.flights.pop(ticket)[0]

    def finish(self, ticket):
        rng = self.random
        event = m.Finished(ticket, passed=rng.random() < 0.4, cost=COST, reached_agent=True)
        if self.hooks.get(ticket.experiment) == "failed":
            event = m.Finished(ticket, error_code="experiment-setup-failed")
        else:
            if not self.world.calm and rng.random() < 0.35:
                halt = rng.choice([None] * 8 + list(m.Halt))
                event = replace(event, passed=False, error_code=rng.choice("aab"), halt=halt)
            self.note_failure(event)
        verdict = VERDICT_ERRORED if event.error_code else VERDICT_PASSED if event.passed else VERDICT_FAILED
        attempt = Attempt(**ticket._asdict(), verdict=verdict, locator=f"@{rng.random()}")
        token = self.land(ticket, event.cost or 0)
        self.paid_in_full[ticket.experiment] += event.cost or 0
        self.finished[ticket] = self.world.subject.leases.Write(
            ticket, token, NewAttempt(attempt, b"", "", "", "")
        )
        self.tell(event)

    def note_failure(self, event):
        pair = event.ticket[:2]
        if event.halt:
            self.closed.setdefault(pair if event.halt is m.Halt.EVAL else pair[0], "halt")
        elif event.error_code and self.errors.get(pair) == event.error_code and len(self.world.runs) == 1:
            self.closed.setdefault(pair, "fail-fast")
        self.errors[pair] = event.error_code

    # Rules that hold after every event.

    def check_counts(self):
        for experiment, counts in self.state.counts.items():
            parts = [count for name, count in counts.items() if name != "total"]
            require(sum(parts) == counts["total"] and min(parts) >= 0, "counts")
            started = sum(ticket.experiment == experiment for ticket in {*self.flights, *self.finished})
            require(counts["running"] == started, "counts")

    def check_slots(self):
        used = len(self.flights) - len(self.paused) + self.claims
        require(used <= self.limit, "slots")
        if used < self.limit and len(self.world.runs) == 1 and not self.claims:
            for experiment, workload in self.world.workloads.items():
                unhindered = not (workload.max_concurrency or workload.has_hooks or workload.early_exit)
                if workload.budget is not None:
                    # Cancelled attempts raise the expected cost, and only early exit cancels them here.
                    left = workload.budget - self.spent[experiment] - COST * self.in_flight(experiment)
                    unhindered &= left > 0 and bool(workload.estimate or self.in_flight(experiment) < 2)
                require(not (unhindered and self.state.counts[experiment]["queued"]), "no idle slot")

    def check_reserved(self, experiment):
        """As an attempt starts: it and those in flight will pass the budget by less than one attempt."""
        world = self.world
        budget = world.workloads[experiment].budget
        # What a run that died or slept had in flight is lost to the others.
        shares = world.is_group and not (world.stalled or world.seen["crash"])
        if budget is not None:
            runs = world.runs if shares else [self]
            world.seen["shared budget"] += sum(run.in_flight(experiment) > 0 for run in runs) > 1
            owed = sum(run.paid_in_full[experiment] + COST * run.in_flight(experiment) for run in runs)
            require(owed < budget + COST, "reserves")

    def check_early_exit(self):
        needless = {ticket for ticket in self.flights if self.closed.get(ticket[:2]) == "early exit"}
        require(needless <= self.cancelled, "early exit")

    def check_first_choice(self, actions):
        rounds = {
            experiment: -(
                -self.state.counts[experiment]["total"] // min(one.max_concurrency or 9, self.limit)
            )
            for experiment, one in self.world.workloads.items()
            if experiment not in self.closed
        }
        if claim := next((action for action in actions if isinstance(action, m.Claim)), None):
            require(
                rounds.get(claim.ticket.experiment, 99) >= max(rounds.values(), default=0), "longest first"
            )

    def end_if_done(self):
        if self.ended or self.exchanging or not self.scheduler.done:
            return
        self.ended = True
        counts, database = self.state.total_counts(), self.world.database
        require(not (counts.queued or counts.running or counts.elsewhere), "counts")
        require(all(state == "down" for state in self.hooks.values()), "hooks")
        for table in ("leases", "slots"):
            require(not database.execute(f"SELECT 1 FROM {table} WHERE run = ?", (self.number,)), "lets go")
        if self.world.calm:
            require(not self.state.unstarted, "full results")
        with database.transaction():
            self.holder.leave()
