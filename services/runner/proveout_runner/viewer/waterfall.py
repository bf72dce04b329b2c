"""Phases and spans as bars on a time axis."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from proveout_protos.model_pb2 import Evidence, Span
from proveout_runner.viewer.charts import Axis, linear_axis

_NANOSECONDS = 1e9


class Bar(NamedTuple):
    name: str
    start: float
    duration: float
    depth: int = 0
    span: Span | None = None


class Waterfall(NamedTuple):
    bars: list[Bar]
    axis: Axis


def phase_waterfall(evidence: Evidence) -> Waterfall:
    """A phase that lies within another is indented under it."""
    bars: list[Bar] = []
    open_until: list[float] = []
    for phase in sorted(evidence.timing, key=lambda phase: (phase.start, -phase.duration)):
        end = phase.start + phase.duration
        while open_until and (open_until[-1] < end or open_until[-1] <= phase.start):
            open_until.pop()
        bars.append(Bar(phase.name, phase.start, phase.duration, len(open_until)))
        open_until.append(end)
    return _waterfall(bars)


def span_waterfall(spans: Sequence[Span]) -> Waterfall:
    """Each span under its parent. Parents may be missing, or form a ring."""
    ordered = sorted(spans, key=lambda span: span.start_unix_nano)
    origin = next((span.start_unix_nano for span in ordered if span.start_unix_nano), 0)
    ids = {(span.trace_id, span.span_id) for span in ordered}
    children = defaultdict(list)
    for at, span in enumerate(ordered):
        children[span.trace_id, span.parent_id].append(at)
    roots = [at for at, span in enumerate(ordered) if (span.trace_id, span.parent_id) not in ids]
    waiting = [(at, 0) for at in reversed([*roots, *range(len(ordered))])]
    bars: dict[int, Bar] = {}
    while waiting:
        at, depth = waiting.pop()
        if at not in bars:
            span = ordered[at]
            start = max(span.start_unix_nano, origin)
            duration = max(0, span.end_unix_nano - start) / _NANOSECONDS
            bars[at] = Bar(span.name, (start - origin) / _NANOSECONDS, duration, depth, span)
            waiting += [
                (child, depth + 1) for child in reversed(children.pop((span.trace_id, span.span_id), []))
            ]
    return _waterfall(list(bars.values()))


def _waterfall(bars: list[Bar]) -> Waterfall:
    # Durations are written in whole milliseconds at the least.
    return Waterfall(bars, linear_axis(max([0.005, *(bar.start + bar.duration for bar in bars)])))
