"""The scheduler's and the reducer's cost per event, from 1,000 to 100,000 planned attempts."""

import time
from collections import deque

from proveout_protos.model_pb2 import VERDICT_PASSED
from proveout_runner.feedback.reducer import Judged, News, Queued, RunState, Spent
from proveout_runner.model import scheduling as m
from proveout_runner.schedule.scheduler import Scheduler

SIZES = (1_000, 10_000, 100_000)
EXPERIMENTS = ("a", "b")
RUNS = 5
CONCURRENCY = 64
# A cost that grew with the run would be 100 times higher at the largest size.
FLAT = 1.5


def schedule(attempts: int) -> tuple[float, list[News]]:
    """Seconds per event, and the news that the run gives its reducer."""
    share = attempts // len(EXPERIMENTS)
    todo = {f"eval/{n}": range(RUNS) for n in range(share // RUNS)}
    scheduler = Scheduler([m.Workload(name, todo, budget=1e9) for name in EXPERIMENTS], CONCURRENCY)
    news: list[News] = [Queued(name, share) for name in EXPERIMENTS]
    actions, spent, events = deque(scheduler.begin()), 0.0, 0
    while actions:
        event: m.Event
        match action := actions.popleft():
            case m.Claim(ticket):
                event = m.Granted(ticket, {})
            case m.Start(ticket):
                news += [action, Spent(0.01, False)]
                event = m.Finished(ticket, passed=True, cost=0.01)
            case m.Commit(ticket):
                event = m.Committed(ticket)
            case m.Announce(ticket):
                news.append(Judged(ticket, VERDICT_PASSED))
                continue
            case _:
                continue
        began = time.perf_counter()
        actions += scheduler.handle(event)
        spent += time.perf_counter() - began
        events += 1
    return spent / events, news


def reduce(news: list[News], attempts: int) -> float:
    state, began = RunState(0.0), time.perf_counter()
    for position, one in enumerate(news):
        state.apply(one, 0.0)
        if position % 1000 == 0:
            state.progress(0.0)
    spent = time.perf_counter() - began
    if state.total_counts().passed != attempts:
        raise SystemExit("the run did not reach its end")
    return spent / len(news)


def main() -> None:
    print(f"{'attempts':>10}{'scheduler µs/event':>22}{'reducer µs/event':>20}   (best of 5)")
    costs = []
    for attempts in SIZES:
        tries = [schedule(attempts) for _ in range(5)]
        costs.append((min(cost for cost, _ in tries), min(reduce(news, attempts) for _, news in tries)))
        print(f"{attempts:10,}{costs[-1][0] * 1e6:22.2f}{costs[-1][1] * 1e6:20.2f}")
    growth = [large / small for small, large in zip(costs[0], costs[-1], strict=True)]
    verdict = "met" if max(growth) <= FLAT else "MISSED"
    print(f"{'growth':>10}{growth[0]:21.2f}x{growth[1]:19.2f}x   (target at most {FLAT}x: {verdict})")


if __name__ == "__main__":
    main()
