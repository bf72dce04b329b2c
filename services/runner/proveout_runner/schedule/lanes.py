"""The scheduler's state: a lane for each experiment, in it a pair for each eval, and what comes next."""

import heapq
from bisect import insort
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto

from proveout_runner.model.scheduling import (
    MOST_UNPRICED,
    Budget,
    Limit,
    SkipReason,
    Spending,
    Ticket,
    Workload,
)


class Hooks(Enum):
    """Where an experiment is between its setup and its teardown."""

    NONE = auto()
    DUE = auto()
    SETTING_UP = auto()
    UP = auto()
    FAILED = auto()
    TEARING_DOWN = auto()


@dataclass(slots=True, eq=False)
class Pair:
    """One experiment on one eval: the unit of leasing."""

    eval: str
    order: int
    # Ascending. The number that is being claimed is not among them.
    todo: list[int]
    claiming: bool = False
    running: tuple[int, ...] = ()
    leased: bool = False
    # Another run has its lease.
    away: bool = False
    # A pass that will exit early is on its way to the store.
    passing: int | None = None
    last_error: str = ""
    stopped: SkipReason | None = None

    @property
    def ready(self) -> bool:
        return bool(self.todo) and not (self.claiming or self.away) and self.passing is None

    @property
    def idle(self) -> bool:
        return not (self.todo or self.claiming or self.running)


class Lane:
    """One experiment's queue of attempts, and the counts by which its limits are held."""

    def __init__(self, workload: Workload) -> None:
        self.experiment = workload.experiment
        self.width = workload.max_concurrency
        self.budget = None if workload.budget is None else Budget(workload.budget, workload.estimate)
        self.early_exit = workload.early_exit
        self.hooks = Hooks.DUE if workload.has_hooks else Hooks.NONE
        self._in_order = [
            Pair(eval_id, order, list(numbers))
            for order, (eval_id, numbers) in enumerate(workload.todo.items())
        ]
        self.pairs = {pair.eval: pair for pair in self._in_order}
        self.away: dict[str, Pair] = {}
        # Attempts in a pair's todo, wherever its lease is.
        self.waiting = sum(len(pair.todo) for pair in self._in_order)
        # Attempts that are being claimed, executing or backing off: each counts against the width.
        self.busy = 0
        # Those of them that back off, and how many slots it has to itself, if it is widened.
        self.paused = 0
        self.own_slots = 0
        self.committing = 0
        self.claims = 0
        self.claim_round = 0
        # Other runs hold the slots. Asking again is put off until one may be free.
        self.starved = False
        self.retry_slots = False
        self.spent = Spending()
        self.spent_by_others = Spending()
        # The most that one attempt has cost. None until one has had a cost.
        self.dearest: float | None = None
        self.unpriced = 0
        self.stopped: SkipReason | None = None
        # Round-major: a heap of number × evals + position. An entry may be stale; peek drops those.
        self._queue = sorted(self._key(pair) for pair in self._in_order if pair.todo)

    @property
    def settled(self) -> bool:
        return not (self.waiting or self.busy or self.committing)

    @property
    def is_braked(self) -> bool:
        """Whether the attempts in flight have reserved all that is left of the budget."""
        if self.budget is None or not self.busy:
            return False
        return not self.budget.has_room(self.spent.plus(self.spent_by_others), self.busy)

    def limit_on_widening(self, pair: Pair) -> Limit | None:
        """What keeps the pair's next attempt out of a slot that only widening gives.

        Hundreds in flight would make a low estimate dear, so each reserves twice the dearest so far.
        """
        if _may_be_dropped(self, pair, pair.todo[0]):
            return Limit.EARLY_EXIT
        if self.budget is None or (self.dearest is None and self.unpriced >= MOST_UNPRICED):
            return None
        return None if _is_affordable(self, self.busy + 2) else Limit.BUDGET

    def peek(self) -> Pair | None:
        """The pair whose next attempt comes first."""
        while self._queue:
            pair = self._in_order[self._queue[0] % len(self._in_order)]
            if pair.ready and self._key(pair) == self._queue[0]:
                return pair
            heapq.heappop(self._queue)
        return None

    def front(self, count: int) -> list[tuple[Pair, int]]:
        """The attempts that come first, each as its pair and its number. They stay queued."""
        pairs: dict[Pair, None] = {}
        while len(pairs) < count and (pair := self.peek()):
            pairs[pair] = None
            heapq.heappop(self._queue)
        for pair in pairs:
            self.offer(pair)
        attempts = ((pair, number) for pair in pairs for number in pair.todo[:count])
        return sorted(attempts, key=lambda attempt: self._place(*attempt))[:count]

    def offer(self, pair: Pair) -> None:
        if pair.ready:
            heapq.heappush(self._queue, self._key(pair))

    def put_back(self, pair: Pair, number: int) -> None:
        insort(pair.todo, number)
        self.waiting += 1

    def _key(self, pair: Pair) -> int:
        return self._place(pair, pair.todo[0])

    def _place(self, pair: Pair, number: int) -> int:
        return number * len(self._in_order) + pair.order


class EvalByEval(Lane):
    """A lane that takes all attempts of one eval before any of the next, and not round by round."""

    def add(self, ticket: Ticket) -> None:
        """Queues one more attempt. A new eval comes last."""
        if (pair := self.pairs.get(ticket.eval)) is None:
            pair = self.pairs[ticket.eval] = Pair(ticket.eval, len(self._in_order), [])
            self._in_order.append(pair)
        self.put_back(pair, ticket.number)
        self.offer(pair)

    def _place(self, pair: Pair, number: int) -> int:
        return pair.order


def upcoming(lanes: Iterable[Lane], count: int, rank: Callable[[Lane, Pair, int], float]) -> list[Ticket]:
    """Of the next `count` attempts, those that are so sure to start that their sandboxes may be created now.

    None is, if the end of an attempt that is under way or ahead of it could drop it: by early exit, by
    fail-fast, or by spending the budget. For that, each is taken to cost as much as the dearest so far. The
    next attempt is of the lane that ranks highest, given its first pair and how many of its attempts are
    ahead.
    """
    # An experiment's own limit may be there to bound its sandboxes.
    open_lanes = (lane for lane in lanes if lane.width is None and lane.hooks in (Hooks.NONE, Hooks.UP))
    queues = {lane: deque(enumerate(lane.front(count))) for lane in open_lanes}
    found = []

    def rank_of(lane: Lane) -> float:
        ahead, (pair, _) = queues[lane][0]
        return rank(lane, pair, ahead)

    for _ in range(count):
        if lane := max((lane for lane, queue in queues.items() if queue), key=rank_of, default=None):
            ahead, (pair, number) = queues[lane].popleft()
            if _is_affordable(lane, ahead) and not _may_be_dropped(lane, pair, number):
                found.append(Ticket(lane.experiment, pair.eval, number))
    return found


def _is_affordable(lane: Lane, ahead: int) -> bool:
    if lane.budget is None or lane.dearest is None:
        return lane.budget is None
    spent = lane.spent.dollars + lane.spent_by_others.dollars
    each = max(lane.dearest, lane.budget.estimate or 0.0)
    return not lane.budget.is_spent(spent + (lane.busy + ahead) * each)


def _may_be_dropped(lane: Lane, pair: Pair, number: int) -> bool:
    follows_another = bool(pair.running) or number != pair.todo[0]
    return follows_another and (lane.early_exit or bool(pair.last_error))
