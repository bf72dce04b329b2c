"""The scheduler: a state machine from events to actions.

An attempt goes queued → claimed → running (⇄ paused) → committing → announced. The rules:

1. Slots. At most `max_concurrency` attempts are claimed or executing. One that backs off gives its slot
   up and gets the next free one. One that waits for a hook or for another run has none. A widened
   experiment has slots of its own instead. It fills those beyond `max_concurrency` only with attempts that
   no other could make needless, and that its budget has ample room for.
2. Width. An experiment's own limit holds from claim to finish, back-off included, across all runs.
3. Order. Within an experiment, round by round. Between experiments, the most rounds left for its width.
4. Leases. Every start is preceded by a claim, so a run that lost a lease learns so before it pays.
   A lease is released when its pair has nothing left. Nothing is announced before it is committed.
   What a poll finds stored is reused without one.
5. Early exit. A committed or reused pass drops its pair's other attempts, and cancels those in flight.
6. Fail-fast. The same error code twice in a row drops the pair's remaining attempts. Not so an error
   that is an outcome, since to stop at those would tilt the pass rate, nor that of a replay, which is cheap.
7. Budget. Each attempt in flight reserves its expected cost, and the next waits while nothing is left
   beside that. Once the ended ones have spent it, nothing starts. Those of a group's other runs count too.
8. Halts. A failure's scope drops the rest of its eval or experiment. What is in flight finishes.
9. Hooks. Setup runs once, after the first claim that leaves work to do; teardown when all is settled.
10. Interrupt. Everything queued is dropped and everything running is cancelled. Teardowns still run.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from proveout_common.text.i18n import N_
from proveout_runner.model import scheduling as m
from proveout_runner.model.scheduling import MOST_AT_ONCE, MOST_UNPRICED, Limit, SkipReason, Spending, Ticket
from proveout_runner.schedule.lanes import Hooks, Lane, Pair, upcoming


class Scheduler:
    def __init__(self, workloads: Iterable[m.Workload], max_concurrency: int) -> None:
        self._lanes = {workload.experiment: Lane(workload) for workload in workloads}
        self._limit = max_concurrency
        self._slots_used = 0
        self._widened: set[Lane] = set()
        # Each paused attempt keeps its sandbox, so a rate limit must not pull the whole run in.
        self._most_paused = max(32, 4 * max_concurrency)
        self._paused: set[Ticket] = set()
        self._rested: dict[Ticket, None] = {}
        self._actions: list[m.Action] = []
        self._handlers: dict[type, Callable[[Any], None]] = {
            m.Granted: self._on_granted,
            m.Denied: self._on_denied,
            m.Polled: self._on_polled,
            m.SetupEnded: self._on_setup_ended,
            m.TeardownEnded: self._on_teardown_ended,
            m.Paused: self._on_paused,
            m.Rested: self._on_rested,
            m.Finished: self._on_finished,
            m.Abandoned: self._on_abandoned,
            m.Committed: self._on_committed,
            m.Refused: self._on_refused,
            m.Widened: self._on_widened,
            m.Interrupted: self._on_interrupted,
        }

    @property
    def done(self) -> bool:
        return all(lane.settled and lane.hooks in (Hooks.NONE, Hooks.DUE) for lane in self._lanes.values())

    @property
    def needs_polling(self) -> bool:
        """Whether work waits for another run, so that only a Polled event can move it."""
        return any(lane.away or lane.starved for lane in self._lanes.values())

    @property
    def awaited(self) -> set[m.PairId]:
        """The pairs that it leaves to other runs for now."""
        return {(lane.experiment, eval_id) for lane in self._lanes.values() for eval_id in lane.away}

    def begin(self) -> list[m.Action]:
        for lane in self._lanes.values():
            self._check_budget(lane, 0.0)
        return self._dispatch()

    def handle(self, event: m.Event) -> list[m.Action]:
        self._handlers[type(event)](event)
        return self._dispatch()

    def upcoming(self, count: int) -> list[Ticket]:
        """Of the next `count` attempts to start, those that nothing in sight rules out."""
        return upcoming(self._lanes.values(), count, self._rank)

    def may_yet_start(self, ticket: Ticket) -> bool:
        lane, pair = self._find(ticket)
        is_queued = ticket.number in pair.todo or pair.claiming
        return is_queued and not (lane.stopped or pair.stopped or pair.away)

    def has_queued(self, experiment: str) -> bool:
        return self._lanes[experiment].peek() is not None

    def limit_of(self, experiment: str) -> Limit | None:
        """Which of its rules, other than that on slots, keeps the experiment's next attempt from starting."""
        lane = self._lanes[experiment]
        if lane.is_braked:
            return Limit.BUDGET
        pair = lane.peek()
        return lane.limit_on_widening(pair) if pair and lane.own_slots > lane.busy >= self._limit else None

    # Slots and order.

    def _dispatch(self) -> list[m.Action]:
        while self._slots_used < (MOST_AT_ONCE if self._widened else self._limit):
            if self._rested and (rested := self._next_rested()):
                self._resume(rested)
            elif len(self._paused) < self._most_paused and (choice := self._choose()):
                self._claim(*choice)
            else:
                break
        actions, self._actions = self._actions, []
        return actions

    def _next_rested(self) -> Ticket | None:
        return next((one for one in self._rested if self._has_slot(self._lanes[one.experiment])), None)

    def _has_slot(self, lane: Lane) -> bool:
        if lane.own_slots:
            return lane.busy - lane.paused < lane.own_slots
        return self._slots_used - sum(one.busy - one.paused for one in self._widened) < self._limit

    def _on_widened(self, event: m.Widened) -> None:
        self._lanes[event.experiment].own_slots = event.slots
        self._widened = {lane for lane in self._lanes.values() if lane.own_slots}

    def _choose(self) -> tuple[Lane, Pair] | None:
        choice, most_rounds = None, 0
        for lane in self._lanes.values():
            rounds = self._rounds(lane, lane.waiting)
            if rounds > most_rounds and (pair := self._next_pair(lane)):
                choice, most_rounds = (lane, pair), rounds
        return choice

    def _rounds(self, lane: Lane, attempts: int) -> int:
        return -(-attempts // min(lane.width or self._limit, self._limit))

    def _rank(self, lane: Lane, pair: Pair, ahead: int) -> float:
        """The lane's rank as `_choose` will see it, once `ahead` more of its attempts have started."""
        return self._rounds(lane, lane.waiting - ahead)

    def _next_pair(self, lane: Lane) -> Pair | None:
        if lane.hooks is Hooks.SETTING_UP or (lane.width is not None and lane.busy >= lane.width):
            return None
        if lane.is_braked or (lane.starved and not lane.retry_slots):
            return None
        pair = lane.peek()
        if self._widened and pair:
            is_beyond = lane.own_slots and lane.busy >= self._limit
            if not self._has_slot(lane) or (is_beyond and lane.limit_on_widening(pair)):
                return None
        # An open claim may yet put an earlier round back in the queue.
        return None if pair and lane.claims and pair.todo[0] > lane.claim_round else pair

    def _claim(self, lane: Lane, pair: Pair) -> None:
        number = pair.todo.pop(0)
        pair.claiming = True
        lane.claim_round = min(lane.claim_round, number) if lane.claims else number
        lane.claims += 1
        lane.waiting -= 1
        lane.busy += 1
        lane.retry_slots = False
        self._slots_used += 1
        self._actions.append(m.Claim(Ticket(lane.experiment, pair.eval, number), lane.width, lane.budget))

    def _on_paused(self, event: m.Paused) -> None:
        self._paused.add(event.ticket)
        self._lanes[event.ticket.experiment].paused += 1
        self._slots_used -= 1

    def _on_rested(self, event: m.Rested) -> None:
        self._rested[event.ticket] = None

    def _resume(self, ticket: Ticket) -> None:
        del self._rested[ticket]
        self._paused.remove(ticket)
        self._lanes[ticket.experiment].paused -= 1
        self._slots_used += 1
        self._actions.append(m.Resume(ticket))

    def _vacate(self, lane: Lane, ticket: Ticket, *, free_shared_slot: bool) -> None:
        lane.busy -= 1
        if ticket in self._paused:
            self._paused.remove(ticket)
            self._rested.pop(ticket, None)
            lane.paused -= 1
        else:
            self._slots_used -= 1
        if free_shared_slot and (lane.width is not None or lane.budget is not None):
            lane.retry_slots = True
            self._actions.append(m.FreeSlot(ticket))

    # Leases.

    def _on_granted(self, event: m.Granted) -> None:
        ticket = event.ticket
        lane, pair = self._end_claim(ticket)
        pair.leased = True
        lane.spent_by_others = event.spent_by_others or lane.spent_by_others
        self._set_starved(lane, False)
        if event.reusable:
            self._reuse(lane, pair, event.reusable)
        # Reuse is free, so what the others spent stops only a run that would pay for more.
        if event.spent_by_others and ticket.number in pair.todo and not pair.stopped:
            self._check_budget(lane, lane.spent.dollars + event.spent_by_others.dollars)
        if self._may_start(lane, pair, ticket.number):
            pair.todo.remove(ticket.number)
            lane.waiting -= 1
            pair.running += (ticket.number,)
            self._actions.append(m.Start(ticket))
        else:
            self._vacate(lane, ticket, free_shared_slot=True)
        self._review(lane, pair)

    def _may_start(self, lane: Lane, pair: Pair, number: int) -> bool:
        if lane.stopped or pair.stopped or pair.passing is not None or number not in pair.todo:
            return False
        if lane.hooks is Hooks.DUE:
            lane.hooks = Hooks.SETTING_UP
            self._actions.append(m.RunSetup(lane.experiment))
        return lane.hooks is not Hooks.SETTING_UP

    def _reuse(self, lane: Lane, pair: Pair, passes: Mapping[int, bool | None]) -> None:
        reused = [number for number in pair.todo if number in passes]
        pair.todo = [number for number in pair.todo if number not in passes]
        lane.waiting -= len(reused)
        self._actions += (m.Reuse(Ticket(lane.experiment, pair.eval, number)) for number in reused)
        if lane.early_exit and any(passes[number] for number in reused):
            self._exit_early(lane, pair)

    def _on_denied(self, event: m.Denied) -> None:
        lane, pair = self._end_claim(event.ticket)
        self._vacate(lane, event.ticket, free_shared_slot=False)
        if event.leased:
            pair.leased = False
            lane.retry_slots = True
            self._set_away(lane, pair, True)
            # The lease was lost, so these could never be committed.
            self._cancel_running(lane, pair)
        else:
            self._set_starved(lane, True)
        self._review(lane, pair)

    def _end_claim(self, ticket: Ticket) -> tuple[Lane, Pair]:
        lane, pair = self._find(ticket)
        pair.claiming = False
        lane.claims -= 1
        lane.put_back(pair, ticket.number)
        return lane, pair

    def _on_polled(self, event: m.Polled) -> None:
        for lane in self._lanes.values():
            lane.retry_slots = True
            for pair in list(lane.away.values()):
                if (lane.experiment, pair.eval) not in event.leased:
                    self._set_away(lane, pair, False)
                    if passes := event.reusable.get((lane.experiment, pair.eval)):
                        self._reuse(lane, pair, passes)
                    self._review(lane, pair)
        # Each claim that would be denied keeps a slot idle, and loads a database that all runs share.
        for experiment, eval_id in sorted(event.leased):
            if (wanted := self._lanes.get(experiment)) and eval_id in wanted.pairs:
                pair = wanted.pairs[eval_id]
                if pair.ready and not pair.leased:
                    self._set_away(wanted, pair, True)

    def _set_away(self, lane: Lane, pair: Pair, away: bool) -> None:
        if pair.away == away:
            return
        pair.away = away
        if away:
            lane.away[pair.eval] = pair
        else:
            del lane.away[pair.eval]
        self._actions.append(m.Elsewhere(lane.experiment, len(pair.todo) if away else -len(pair.todo)))

    def _set_starved(self, lane: Lane, starved: bool) -> None:
        if lane.starved != starved:
            lane.starved = starved
            self._actions.append(m.Starved(lane.experiment, starved))

    # How attempts end.

    def _on_finished(self, event: m.Finished) -> None:
        lane, pair = self._find(event.ticket)
        # Before the slot and the lease are let go, so that whoever takes them next finds the result.
        self._actions.append(m.Commit(event.ticket))
        lane.committing += 1
        if lane.budget is not None and event.recalled_cost:
            # The next attempt may have nothing to recall.
            whole = (event.cost or 0.0) + event.recalled_cost
            lane.budget = lane.budget._replace(estimate=max(whole, lane.budget.estimate or 0.0))
        if event.cost or lane.budget is not None:
            self._spend(lane, _spending(event))
        self._end_running(lane, pair, event.ticket)
        if event.passed and lane.early_exit and pair.passing is None:
            pair.passing = event.ticket.number
        if lane.hooks is not Hooks.FAILED:
            self._apply_failure(lane, pair, event)
        if event.reached_agent and event.cost is None:
            self._count_unpriced(lane)
        elif event.reached_agent:
            lane.dearest = max(lane.dearest or 0.0, event.cost or 0.0)
        self._check_budget(lane, lane.spent.dollars)
        self._review(lane, pair)

    def _on_abandoned(self, event: m.Abandoned) -> None:
        lane, pair = self._find(event.ticket)
        self._spend(lane, Spending(event.cost or 0.0))
        self._end_running(lane, pair, event.ticket)
        self._requeue(lane, pair, event.ticket)
        self._check_budget(lane, lane.spent.dollars)
        self._review(lane, pair)

    def _on_committed(self, event: m.Committed) -> None:
        lane, pair = self._find(event.ticket)
        self._actions.append(m.Announce(event.ticket))
        if self._end_commit(lane, pair, event.ticket):
            self._exit_early(lane, pair)
        self._review(lane, pair)

    def _on_refused(self, event: m.Refused) -> None:
        lane, pair = self._find(event.ticket)
        self._end_commit(lane, pair, event.ticket)
        self._requeue(lane, pair, event.ticket)
        self._review(lane, pair)

    def _end_running(self, lane: Lane, pair: Pair, ticket: Ticket) -> None:
        pair.running = tuple(number for number in pair.running if number != ticket.number)
        self._vacate(lane, ticket, free_shared_slot=True)

    def _end_commit(self, lane: Lane, pair: Pair, ticket: Ticket) -> bool:
        """Returns whether this was the pass that the pair was held back for."""
        lane.committing -= 1
        if pair.passing != ticket.number:
            return False
        pair.passing = None
        return True

    def _requeue(self, lane: Lane, pair: Pair, ticket: Ticket) -> None:
        self._actions.append(m.Requeue(ticket))
        lane.put_back(pair, ticket.number)
        if pair.away:
            self._actions.append(m.Elsewhere(lane.experiment, 1))

    # What stops work.

    def _exit_early(self, lane: Lane, pair: Pair) -> None:
        pair.stopped = SkipReason.EARLY_EXIT
        self._cancel_running(lane, pair)

    def _apply_failure(self, lane: Lane, pair: Pair, event: m.Finished) -> None:
        code = "" if event.is_outcome or event.is_replay else event.error_code
        repeated = bool(code) and code == pair.last_error
        pair.last_error = code
        if event.halt is m.Halt.EXPERIMENT:
            self._warn("dispatch-halted", lane.experiment, event.error_message)
            self._stop_lane(lane, SkipReason.HALT)
        elif event.halt is m.Halt.EVAL:
            self._warn("dispatch-halted", f"{lane.experiment} {event.error_message}", event.error_message)
            pair.stopped = pair.stopped or SkipReason.HALT
        elif repeated and not pair.stopped and (pair.todo or pair.claiming):
            pair.stopped = SkipReason.FAIL_FAST
            message = N_(
                "{experiment}: {eval} errored with {code} twice in a row, so its remaining attempts will not "
                "start."
            ).format(experiment=lane.experiment, eval=pair.eval, code=event.error_code)
            self._warn("fail-fast", f"{lane.experiment} {event.error_code}", message)

    def _spend(self, lane: Lane, spending: Spending) -> None:
        """Counts an attempt's cost, before its slot is freed, so that a group never loses sight of it."""
        if lane.budget is not None or spending.dollars:
            lane.spent = lane.spent.plus(spending)
            self._actions.append(m.Spend(lane.experiment, lane.spent))

    def _check_budget(self, lane: Lane, spent: float) -> None:
        if lane.budget is None or lane.stopped or not lane.budget.is_spent(spent):
            return
        if lane.waiting or lane.claims:
            message = N_(
                "{experiment} has spent ${spent} of its ${budget} budget, so no more of its attempts will "
                "start."
            ).format(experiment=lane.experiment, spent=f"{spent:.4g}", budget=f"{lane.budget.dollars:.4g}")
            self._warn("budget-exhausted", lane.experiment, message)
        self._stop_lane(lane, SkipReason.BUDGET)

    def _count_unpriced(self, lane: Lane) -> None:
        lane.unpriced += 1
        if lane.budget is not None and lane.unpriced == MOST_UNPRICED:
            message = N_(
                "{experiment} has a budget, but its attempts have no cost, so nothing enforces it. "
                "Return a cost or usage from the agent, and give the model a price in proveout.toml."
            ).format(experiment=lane.experiment)
            self._warn("budget-unenforceable", lane.experiment, message)

    def _on_interrupted(self, _: m.Interrupted) -> None:
        for lane in self._lanes.values():
            self._stop_lane(lane, SkipReason.INTERRUPT)
            for pair in lane.pairs.values():
                self._cancel_running(lane, pair)

    def _stop_lane(self, lane: Lane, reason: SkipReason) -> None:
        if lane.stopped:
            return
        lane.stopped = reason
        for pair in lane.pairs.values():
            if pair.todo:
                self._review(lane, pair)

    def _cancel_running(self, lane: Lane, pair: Pair) -> None:
        self._actions += (m.Cancel(Ticket(lane.experiment, pair.eval, number)) for number in pair.running)

    # Hooks.

    def _on_setup_ended(self, event: m.SetupEnded) -> None:
        lane = self._lanes[event.experiment]
        lane.hooks = Hooks.FAILED if event.failed else Hooks.UP
        self._review_lane(lane)

    def _on_teardown_ended(self, event: m.TeardownEnded) -> None:
        self._lanes[event.experiment].hooks = Hooks.NONE

    # After every change.

    def _review(self, lane: Lane, pair: Pair) -> None:
        """Drops the pair's work if it is stopped, then queues it or lets its lease go."""
        # A pass on its way to the store decides whether the rest exit early or count as unstarted.
        if pair.todo and pair.passing is None and (reason := pair.stopped or lane.stopped):
            self._set_away(lane, pair, False)
            self._actions.append(m.Skip(lane.experiment, len(pair.todo), reason))
            lane.waiting -= len(pair.todo)
            pair.todo = []
        lane.offer(pair)
        if pair.leased and pair.idle:
            pair.leased = False
            self._actions.append(m.Release(lane.experiment, pair.eval))
        self._review_lane(lane)

    def _review_lane(self, lane: Lane) -> None:
        if lane.waiting or lane.claims:
            return
        self._set_starved(lane, False)
        if lane.settled and lane.hooks in (Hooks.UP, Hooks.FAILED):
            lane.hooks = Hooks.TEARING_DOWN
            self._actions.append(m.RunTeardown(lane.experiment))

    def _find(self, ticket: Ticket) -> tuple[Lane, Pair]:
        lane = self._lanes[ticket.experiment]
        return lane, lane.pairs[ticket.eval]

    def _warn(self, code: str, subject: str, message: str) -> None:
        self._actions.append(m.Warn(code, f"{code} {subject}", message))


def _spending(event: m.Finished) -> Spending:
    """What an attempt adds to the spending. One that errored with no cost says nothing of the next."""
    if not event.cost and (event.error_code or event.skipped or not event.reached_agent):
        return Spending()
    return Spending(unpriced=1) if event.cost is None else Spending(event.cost, priced=1)
