"""Where things go on a chart, as shares of its width and height. The templates draw them."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from proveout_protos.model_pb2 import ExperimentSummary
from proveout_protos.runner_pb2 import RunRecord
from proveout_runner.viewer.queries import Entry

# Costs that differ by more than this get a logarithmic axis.
_WIDEST_LINEAR_RATIO = 30


class Axis(NamedTuple):
    low: float
    high: float
    ticks: Sequence[float]
    logarithmic: bool = False

    def share(self, value: float) -> float:
        scale = math.log if self.logarithmic else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))


def linear_axis(highest: float) -> Axis:
    """An axis from 0 to a round number, in at most five round steps."""
    highest = min(max(highest, 1e-9), 1e15) if highest > 0 else 1.0
    unit = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(unit * size for size in (1, 2, 5, 10, 20) if unit * size * 5 >= highest)
    ticks = [step * number for number in range(math.ceil(highest / step - 1e-9) + 1)]
    return Axis(0.0, ticks[-1], ticks)


def _cost_axis(costs: Sequence[float]) -> Axis:
    lowest, highest = min(costs), max(costs)
    if lowest <= 0 or highest / lowest <= _WIDEST_LINEAR_RATIO:
        return linear_axis(highest * 1.05)
    first, last = math.floor(math.log10(lowest)), math.ceil(math.log10(highest))
    powers = range(first, last + 1, math.ceil((last - first) / 5))
    return Axis(10.0**first, 10.0**last, [10.0**power for power in powers], logarithmic=True)


class Point(NamedTuple):
    entry: Entry
    x: float


class CostChart(NamedTuple):
    axis: Axis
    points: list[Point]
    # Joins the experiments that no other beats on both cost and pass rate.
    frontier: list[tuple[Point, Point]]


def cost_chart(entries: Sequence[Entry]) -> CostChart | None:
    """Places the experiments that have both a pass rate and a cost. None if there are none."""
    priced = [
        (entry, cost)
        for entry in entries
        if entry.rank and (cost := entry.mean_cost) is not None and 0 <= cost < 1e15
    ]
    if not priced:
        return None
    axis = _cost_axis([cost for _, cost in priced])
    points = [Point(entry, axis.share(cost)) for entry, cost in priced]
    best: list[Point] = []
    for point in sorted(points, key=lambda point: (point.x, -point.entry.summary.pass_rate)):
        summary = point.entry.summary
        # A partial cost is only a lower bound, so it cannot show that an experiment is the cheaper.
        if not summary.cost_is_partial and (not best or summary.pass_rate > best[-1].entry.summary.pass_rate):
            best.append(point)
    return CostChart(axis, points, list(pairwise(best)))


class Reading(NamedTuple):
    run: RunRecord
    summary: ExperimentSummary
    x: float


def history_chart(runs: Sequence[RunRecord]) -> dict[str, list[Reading]]:
    """Each experiment's pass rates over runs that are given newest first."""
    rated = [
        (run, summaries)
        for run in reversed(runs)
        if (summaries := [one for one in run.result.experiments if one.HasField("pass_rate")])
    ]
    names = sorted({summary.id for _, summaries in rated for summary in summaries})
    # Side by side within a run's place, so that their intervals do not hide each other.
    spacing = min(0.012, 0.5 / max(1, len(rated) * len(names)))
    shifts = {name: (at - (len(names) - 1) / 2) * spacing for at, name in enumerate(names)}
    series: dict[str, list[Reading]] = {name: [] for name in names}
    for at, (run, summaries) in enumerate(rated):
        for summary in summaries:
            series[summary.id].append(Reading(run, summary, (at + 0.5) / len(rated) + shifts[summary.id]))
    return series


def difference_axis(interval: Sequence[float]) -> Axis:
    """An axis for a difference of rates, with 0 in the middle."""
    reach = next((size for size in (0.1, 0.2, 0.5) if size >= max(map(abs, interval), default=1)), 1.0)
    return Axis(-reach, reach, [reach * step / 2 for step in range(-2, 3)])
