"""`show --timing` and `show --trace`: the timeline's phases and spans as waterfalls."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from proveout._cli.output.cells import cells, clip, pad, table
from proveout._cli.show.attempt import command_ending, spans_kept
from proveout._cli.show.page import Page, attempts_counted, turn_name, word
from proveout._cli.show.results import Subject
from proveout._json.attempts import status_name
from proveout._json.values import json_value
from proveout._json.views import nested
from proveout_common.text.display import one_line, seconds
from proveout_common.text.i18n import _
from proveout_protos.model_pb2 import Span
from proveout_protos.runner_pb2 import GetAttemptResponse
from proveout_protos.views_pb2 import TimelineEntry

_TURN_PHASE = "agent.run"
_LONGEST_CHILDREN = 6
_LONGEST_GRANDCHILDREN = 3
_MOST_EXPERIMENTS = 6

_SPANS_AMONG_MANY = 20
# In a longer trace, only the calls that failed show their input and output.
_MOST_WITH_DETAILS = 40
_SPAN_ROLES = {"turn": "active", "model": "reused", "tool": "warning"}
_WIDEST = 140
_PIPE_BAR = 30


@dataclass
class _Bar:
    """One row of a waterfall: something timed, with the things under it."""

    # Safe to print, like the note and the details.
    label: str
    start: float
    # None if it never ended.
    duration: float | None
    role: str = "reused"
    note: str = ""
    # Lines under the label.
    details: list[str] = field(default_factory=list)
    children: list["_Bar"] = field(default_factory=list)
    # It stands for several that were left out, so it has no place on the axis.
    is_summary: bool = False


class _Timed(NamedTuple):
    """A phase, a turn or a command, with those under it."""

    entry: TimelineEntry
    children: list["_Timed"]


def add_timing(page: Page, subject: Subject) -> None:
    counted = _("{time} counted against the timeout").format(time=seconds(subject.attempt.duration))
    page.heading(_("Timing"), counted)
    phases = nested(subject.views.timeline.phases, _Timed)
    if not phases:
        page.say(_("It ended before its first phase."), 2)
        return
    most = None if subject.request.full_timing else _LONGEST_CHILDREN
    bars = [_phase_bar(page, phase, subject, most) for phase in phases]
    for phase, bar in zip(phases, bars, strict=True):
        if phase.entry.name == subject.attempt.error.phase:
            bar.role, bar.note = "errored", one_line(subject.attempt.error.code)
    _add_waterfall(page, bars)
    if any(each.is_summary for bar in bars for child in bar.children for each in [child, *child.children]):
        page.left_out(
            _("Only the longest turns and commands are listed."), subject.command("--timing=full"), 0
        )


def add_phase_table(page: Page, attempts: Iterable[GetAttemptResponse], total: int) -> None:
    """Shows each phase's mean over attempts, with experiments side by side."""
    spent: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    walls: defaultdict[str, list[float]] = defaultdict(list)
    order: list[str] = []
    for found in attempts:
        timing = sorted(found.evidence.timing, key=lambda phase: phase.start)
        walls[found.attempt.experiment].append(sum(p.duration for p in timing if p.name != _TURN_PHASE))
        for phase in timing:
            spent[found.attempt.experiment][phase.name].append(phase.duration)
        _merge(order, list(dict.fromkeys(phase.name for phase in timing)))
    read = sum(map(len, walls.values()))
    sampled = _("a sample of {count} of {total} attempts").format(count=f"{read:,}", total=f"{total:,}")
    page.heading(_("Mean time by phase"), attempts_counted(total) if read == total else sampled)
    names = list(walls)[: min(_MOST_EXPERIMENTS, (page.width - 20) // 18)]
    rows = [["", *(page.dim(page.name(name, 16)) for name in names)]]
    for phase_name in order:
        label = page.dim(page.drawn("└ ")) * (phase_name == _TURN_PHASE) + one_line(phase_name)
        rows.append([label, *(_share(page, spent[name][phase_name], walls[name]) for name in names)])
    rows.append([_("in all"), *(_share(page, walls[name], walls[name]) for name in names)])
    page.add(*table(rows, right=range(1, len(names) + 1)))
    if len(walls) > len(names):
        page.left_out(
            _("Experiments that do not fit: {names}").format(
                names=one_line(", ".join(list(walls)[len(names) :]))
            )
        )


def _merge(order: list[str], names: Sequence[str]) -> None:
    """Puts each new name after the one that it followed."""
    for position, name in enumerate(names):
        if name not in order:
            order.insert(order.index(names[position - 1]) + 1 if position else 0, name)


def _share(page: Page, durations: Sequence[float], walls: Sequence[float]) -> str:
    if not durations:
        return ""
    share = sum(durations) / (sum(walls) or 1)
    return f"{seconds(sum(durations) / len(walls))} {page.dim(f'{share:>4.0%}')}"


def _phase_bar(page: Page, timed: _Timed, subject: Subject, most: int | None) -> _Bar:
    """The bar of a phase, a turn or a command, with so many of its longest children."""
    entry = timed.entry
    bar = _Bar(one_line(entry.name, 200), entry.start, entry.duration)
    if entry.HasField("turn"):
        turn = subject.evidence.turns[entry.turn]
        status = status_name(turn)
        bar.label += f" {turn_name(turn.index)}"
        bar.role = "active" if status in ("completed", "waiting") else "failed"
        bar.note = "" if status == "completed" else word(status)
        if most is None:
            bar.details = [one_line(_("tried again: {reason}").format(reason=each)) for each in turn.retries]
    elif entry.HasField("command"):
        bar.role = "failed" if subject.command_cards[entry.command].status == "failed" else "warning"
        ending = page.style.paint("failed", command_ending(subject.evidence.commands[entry.command]))
        name = page.short(entry.name, page.width // 3)
        bar.label = " ".join(filter(None, [page.dim(entry.id), ending, name]))
    by_length = sorted(timed.children, key=lambda child: -child.entry.duration)
    kept = by_length if most is None or len(by_length) <= most + 1 else by_length[:most]
    bar.children = [
        _phase_bar(page, child, subject, most and _LONGEST_GRANDCHILDREN)
        for child in sorted(kept, key=lambda child: child.entry.start)
    ]
    if rest := by_length[len(kept) :]:
        label = page.dim(_("{count} more").format(count=f"{len(rest):,}"))
        spent = sum(child.entry.duration for child in rest)
        bar.children.append(_Bar(label, entry.start, spent, is_summary=True))
    return bar


def add_trace(page: Page, subject: Subject) -> None:
    spans = subject.evidence.spans
    if not spans:
        page.heading(_("Trace"))
        page.say(
            _(
                "The agent sent no spans. It can export them to ctx.otlp_endpoint, "
                "or from a sandbox to OTEL_EXPORTER_OTLP_ENDPOINT."
            ),
            2,
        )
        return
    page.heading(_("Trace"), spans_kept(subject.evidence))
    has_details = len(spans) <= _MOST_WITH_DETAILS and not subject.is_one_of_many

    def bar(entry: TimelineEntry, children: list[_Bar]) -> _Bar:
        return _span_bar(page, entry, spans[entry.span], children, has_details)

    roots = nested(subject.views.timeline.spans, bar)
    hidden = _add_waterfall(page, roots, _SPANS_AMONG_MANY if subject.is_one_of_many else None)
    page.more(hidden, subject.command("--trace"), 0)


def _span_bar(page: Page, entry: TimelineEntry, span: Span, children: list[_Bar], has_details: bool) -> _Bar:
    name = page.short(span.name, page.width * 2 // 5)
    bar = _Bar(
        f"{page.mark('failed')} {name}" if span.failed else name,
        entry.start,
        entry.duration if entry.HasField("duration") else None,
        "failed" if span.failed else _SPAN_ROLES.get(span.kind, "dim"),
        "  ".join(filter(None, _span_notes(span))),
        children=children,
    )
    if has_details or span.failed:
        parts = (_("input"), span.input), (_("output"), span.output)
        bar.details = [f"{label}  {page.short(text, page.width)}" for label, text in parts if text]
    return bar


def _span_notes(span: Span) -> list[str]:
    attributes = json_value(span.attributes_json)
    if not isinstance(attributes, dict):
        attributes = {}
    model = str(attributes.get("gen_ai.response.model") or attributes.get("gen_ai.request.model") or "")
    read, written = (attributes.get(f"gen_ai.usage.{side}_tokens") for side in ("input", "output"))
    tokens = ""
    if isinstance(read, int) and isinstance(written, int):
        tokens = _("{input} in, {output} out").format(input=f"{read:,}", output=f"{written:,}")
    kind = one_line(span.kind, 20) if span.kind != "other" else ""
    return [
        kind,
        "" if model in span.name else one_line(model, 60),
        tokens,
        one_line(str(attributes.get("error.type", "")), 60),
    ]


def _add_waterfall(page: Page, roots: Sequence[_Bar], most: int | None = None) -> int:
    """Draws a tree of bars on one time axis. Returns how many were left out."""
    width = min(page.width, _WIDEST)
    rows = list(_walk(roots, deepest=width // 16))
    timed = [bar for _branch, _trunk, bar in rows if not bar.is_summary]
    origin = min(bar.start for bar in timed)
    extent = max(bar.start + (bar.duration or 0) for bar in timed) - origin
    shown = rows[:most]
    labels = [
        page.dim(page.drawn(branch)) + bar.label + (f"  {page.dim(bar.note)}" if bar.note else "")
        for branch, _trunk, bar in shown
    ]
    left = min(max(map(cells, labels)), width // 2 if page.is_terminal else width - _PIPE_BAR)
    room = width - left - 10 if page.is_terminal else _PIPE_BAR
    page.add(" " * (left + 10) + page.dim("0" + pad(seconds(extent), room - 1, right=True)))
    for label, (_branch, trunk, bar) in zip(labels, shown, strict=True):
        time = pad("-" if bar.duration is None else seconds(bar.duration), 6, right=True)
        drawn = "" if bar.is_summary else _drawn(page, bar, origin, extent, room)
        page.add(f"{pad(clip(label, left, page.style.ellipsis), left)}  {time}  {drawn}")
        for detail in bar.details:
            page.add(page.dim(page.drawn(trunk + ("│ " if bar.children else "  ")) + detail))
    return len(rows) - len(shown)


def _drawn(page: Page, bar: _Bar, origin: float, extent: float, room: int) -> str:
    scale = room / extent if extent > 0 else 0
    first = min(round((bar.start - origin) * scale), room - 1)
    length = min(round((bar.start - origin + (bar.duration or 0)) * scale), room) - first
    is_brief = (bar.duration or 0) * scale < 0.5
    return " " * first + page.style.paint(bar.role, page.drawn("╸" if is_brief else "━" * max(length, 1)))


def _walk(roots: Sequence[_Bar], deepest: int) -> Iterator[tuple[str, str, _Bar]]:
    """Each bar, with the lines that lead to it and those that pass below it. Deep levels share an indent."""
    pending = [("", "", bar) for bar in reversed(roots)]
    while pending:
        branch, trunk, bar = pending.pop()
        yield branch, trunk, bar
        stem = trunk[: 2 * deepest]
        for position, child in enumerate(reversed(bar.children)):
            pending.append((stem + ("├ " if position else "└ "), stem + ("│ " if position else "  "), child))
