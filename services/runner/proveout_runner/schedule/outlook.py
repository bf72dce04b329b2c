"""Which queued attempts come next, and are sure enough to start that their sandboxes may be created now.

None is, if the end of an attempt that is under way or ahead of it could drop it: by early exit, by
fail-fast, or by spending the budget. For that, each is taken to cost as much as the dearest so far.
"""

from collections import deque
from collections.abc import Callable, Iterable

from proveout_runner.model.scheduling import Ticket
from proveout_runner.schedule.lanes import Hooks, Lane, Pair


def upcoming(lanes: Iterable[Lane], count: int, rank: Callable[[Lane, Pair, int], float]) -> list[Ticket]:
    """Those among the next `count` that are sure. The next is of the lane that ranks highest, given
    its first pair and how many of its attempts are ahead."""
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
