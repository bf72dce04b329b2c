"""An attempt's timeline: its phases with their turns and commands, and its spans, each as a tree."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from proveout_protos.model_pb2 import Evidence, Phase, Span, Turn
from proveout_protos.views_pb2 import Timeline, TimelineEntry
from proveout_runner.evidence.transcript import command_line, turns_of_commands

_TURN_PHASE = "agent.run"
_NANOSECONDS = 1e9


def timeline_of(evidence: Evidence) -> Timeline:
    return Timeline(phases=_phase_tree(evidence), spans=_span_tree(evidence.spans))


def turn_lengths(turns: Iterable[Turn], phases: Iterable[Phase]) -> list[float]:
    """The time that passed in each turn. Its own duration leaves out retries, and the way there and back."""
    passed = {phase.start: phase.duration for phase in phases if phase.name == _TURN_PHASE}
    return [passed.get(turn.start, turn.duration) for turn in turns]


def _phase_tree(evidence: Evidence) -> Iterator[TimelineEntry]:
    phases = [
        TimelineEntry(name=phase.name, start=phase.start, duration=phase.duration)
        for phase in sorted(evidence.timing, key=lambda phase: phase.start)
        if phase.name != _TURN_PHASE
    ]

    def phase_at(start: float) -> int | None:
        return next((at for at in reversed(range(len(phases))) if phases[at].start <= start), None)

    entries = list(phases)
    parents: list[int | None] = [None] * len(phases)
    for at, length in enumerate(turn_lengths(evidence.turns, evidence.timing)):
        turn = evidence.turns[at]
        entries.append(
            TimelineEntry(name=_TURN_PHASE, start=turn.start, duration=length, id=f"t{turn.index}", turn=at)
        )
        parents.append(phase_at(turn.start))
    for at, in_turn in enumerate(turns_of_commands(evidence)):
        command = evidence.commands[at]
        entry = TimelineEntry(name=command_line(command), id=f"cmd{at}", command=at)
        entry.start, entry.duration = command.start, command.duration
        entries.append(entry)
        parents.append(phase_at(command.start) if in_turn is None else len(phases) + in_turn)
    return _depth_first(entries, parents)


def _span_tree(spans: Sequence[Span]) -> Iterator[TimelineEntry]:
    origin = min((span.start_unix_nano for span in spans if span.start_unix_nano), default=0)
    order = sorted(range(len(spans)), key=lambda at: spans[at].start_unix_nano)
    entries = []
    for at in order:
        span = spans[at]
        start = span.start_unix_nano or origin
        duration = max(span.end_unix_nano - start, 0) / _NANOSECONDS if span.end_unix_nano else None
        entries.append(
            TimelineEntry(name=span.name, start=(start - origin) / _NANOSECONDS, duration=duration, span=at)
        )
    return _depth_first(entries, _parents([spans[at] for at in order]))


def _parents(spans: Sequence[Span]) -> list[int | None]:
    """The position of each span's parent. None if that never came, or if the span would close a circle."""
    positions = {(span.trace_id, span.span_id): at for at, span in enumerate(spans)}
    parents: list[int | None] = [None] * len(spans)
    for at, span in enumerate(spans):
        ancestor = parent = positions.get((span.trace_id, span.parent_id))
        while ancestor is not None and ancestor != at:
            ancestor = parents[ancestor]
        parents[at] = parent if ancestor is None else None
    return parents


def _depth_first(entries: Sequence[TimelineEntry], parents: Sequence[int | None]) -> Iterator[TimelineEntry]:
    """Yields each entry after its parent, with its depth set. Siblings come in the order of their starts."""
    children: defaultdict[int | None, list[int]] = defaultdict(list)
    for at in sorted(range(len(entries)), key=lambda at: entries[at].start):
        children[parents[at]].append(at)
    waiting = [(at, 0) for at in reversed(children[None])]
    while waiting:
        at, depth = waiting.pop()
        entries[at].depth = depth
        yield entries[at]
        waiting += [(child, depth + 1) for child in reversed(children[at])]
