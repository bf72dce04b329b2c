"""`show --timing`: where the time went."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from proveout._cli.output.cells import table
from proveout._cli.show.activity import command_ending
from proveout._cli.show.cards import has_failed, typed
from proveout._cli.show.page import Page
from proveout._cli.show.subject import Subject
from proveout._cli.show.waterfall import Bar, add_waterfall
from proveout._cli.show.words import attempts_counted, turn_name, word
from proveout._json.attempts import status_name
from proveout_common.text.display import one_line, seconds
from proveout_common.text.i18n import _
from proveout_protos.model_pb2 import Command, Evidence, Turn

_TURN_PHASE = "agent.run"
_LONGEST_CHILDREN = 6
_LONGEST_GRANDCHILDREN = 3
_MOST_EXPERIMENTS = 6


@dataclass
class Timed:
    """A phase, a turn or a command."""

    name: str
    start: float
    duration: float
    # A turn's or a command's, as --expand takes it.
    id: str | None = None
    origin: Turn | Command | None = None
    children: list["Timed"] = field(default_factory=list)


def phases_of(evidence: Evidence) -> list[Timed]:
    """The agent's commands are under their turn. The rest is under the phase in which it began."""
    phases = [
        Timed(each.name, each.start, each.duration) for each in evidence.timing if each.name != _TURN_PHASE
    ]
    phases.sort(key=_start)
    # A turn's own duration leaves out its retries, and the way to the agent and back.
    passed = {each.start: each.duration for each in evidence.timing if each.name == _TURN_PHASE}
    turns = {
        t.index: Timed(_TURN_PHASE, t.start, passed.get(t.start, t.duration), f"t{t.index}", t)
        for t in evidence.turns
    }
    loose = list(turns.values())
    for position, command in enumerate(evidence.commands):
        turn = turns.get(command.turn) if command.HasField("turn") else None
        timed = Timed(typed(command), command.start, command.duration, f"cmd{position}", command)
        (turn.children if turn else loose).append(timed)
    roots = list(phases)
    for timed in sorted(loose, key=_start):
        phase = next((phase for phase in reversed(phases) if phase.start <= timed.start), None)
        (phase.children if phase else roots).append(timed)
    return sorted(roots, key=_start)


def add_timing(page: Page, subject: Subject) -> None:
    counted = _("{time} counted against the timeout").format(time=seconds(subject.attempt.duration))
    page.heading(_("Timing"), counted)
    phases = phases_of(subject.evidence)
    if not phases:
        page.say(_("It ended before its first phase."), 2)
        return
    most = None if subject.request.full_timing else _LONGEST_CHILDREN
    bars = [_bar(page, phase, most) for phase in phases]
    for phase, bar in zip(phases, bars, strict=True):
        if phase.name == subject.attempt.error.phase:
            bar.role, bar.note = "errored", one_line(subject.attempt.error.code)
    add_waterfall(page, bars)
    if any(each.is_summary for bar in bars for child in bar.children for each in [child, *child.children]):
        page.left_out(
            _("Only the longest turns and commands are listed."), subject.command("--timing=full"), 0
        )


def add_phase_table(page: Page, subjects: Iterable[Subject], total: int) -> None:
    """Each phase's mean over attempts, with experiments side by side."""
    spent: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    walls: defaultdict[str, list[float]] = defaultdict(list)
    order: list[str] = []
    for subject in subjects:
        timing = sorted(subject.evidence.timing, key=lambda phase: phase.start)
        walls[subject.attempt.experiment].append(sum(p.duration for p in timing if p.name != _TURN_PHASE))
        for phase in timing:
            spent[subject.attempt.experiment][phase.name].append(phase.duration)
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


def _bar(page: Page, timed: Timed, most: int | None) -> Bar:
    bar, origin = Bar(one_line(timed.name, 200), timed.start, timed.duration), timed.origin
    if isinstance(origin, Turn):
        status = status_name(origin)
        bar.label += f" {turn_name(origin.index)}"
        bar.role = "active" if status in ("completed", "waiting") else "failed"
        bar.note = "" if status == "completed" else word(status)
        if most is None:
            bar.details = [
                one_line(_("tried again: {reason}").format(reason=each)) for each in origin.retries
            ]
    elif isinstance(origin, Command):
        bar.role = "failed" if has_failed(origin) else "warning"
        ending = page.style.paint("failed", command_ending(origin))
        name = page.short(timed.name, page.width // 3)
        bar.label = " ".join(filter(None, [page.dim(timed.id or ""), ending, name]))
    by_length = sorted(timed.children, key=lambda child: -child.duration)
    kept = by_length if most is None or len(by_length) <= most + 1 else by_length[:most]
    bar.children = [_bar(page, child, most and _LONGEST_GRANDCHILDREN) for child in sorted(kept, key=_start)]
    if rest := by_length[len(kept) :]:
        label = page.dim(_("{count} more").format(count=f"{len(rest):,}"))
        bar.children.append(Bar(label, timed.start, sum(child.duration for child in rest), is_summary=True))
    return bar


def _start(timed: Timed) -> float:
    return timed.start
