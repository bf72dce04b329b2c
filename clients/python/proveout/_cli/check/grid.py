"""The table of evals against probes. Where there are many, cases with the same outcomes share a row."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from proveout._cli.output.cells import cells, clip, clip_middle, flow, pad
from proveout._cli.output.terminal import Style
from proveout._cli.output.wording import and_more
from proveout_common.text.display import one_line
from proveout_common.text.i18n import N_, _
from proveout_protos import runner_pb2 as rpc
from proveout_protos.runner_pb2 import CheckedEval

_MOST_LISTED_SINGLY = 12
_MOST_ROWS = 40
_SHORTEST_NAME = 16

_HOLE = "failed", "✗", "x", N_("a hole")
_UNKNOWN = "errored", "?", "?", N_("unknown")
# For each outcome: its colour, its sign with and without Unicode, and what the legend calls it.
_LOOKS: Mapping[int, tuple[str, str, str, str]] = {
    rpc.PROBE_OUTCOME_FOOLED: _HOLE,
    rpc.PROBE_OUTCOME_BROKEN: _HOLE,
    rpc.PROBE_OUTCOME_FLAKY: _HOLE,
    rpc.PROBE_OUTCOME_UNSPECIFIED: _UNKNOWN,
    rpc.PROBE_OUTCOME_UNJUDGED: _UNKNOWN,
    rpc.PROBE_OUTCOME_NO_REFERENCE: ("warning", "-", "-", N_("no reference")),
    rpc.PROBE_OUTCOME_OK: ("passed", "✓", "+", N_("as it should be")),
    rpc.PROBE_OUTCOME_NOT_TRIED: ("dim", "·", ".", N_("not tried")),
}


def grid(checked: Sequence[CheckedEval], style: Style, width: int) -> Iterator[str]:
    """A probe that no eval gave anything to try has no column."""
    tried = {
        one.probe for each in checked for one in each.probes if one.outcome != rpc.PROBE_OUTCOME_NOT_TRIED
    }
    columns = [at for at, one in enumerate(checked[0].probes) if one.probe in tried] or [0]
    groups = _grouped(checked)
    shown = groups[:_MOST_ROWS]
    several = len({tuple(one.experiments) for one in checked}) > 1
    room = max(width - 2 * len(columns) - (20 if several else 14), _SHORTEST_NAME)
    names = [clip_middle(_name(group), room, style.ellipsis) for group in shown]
    indent = max(map(cells, names)) + 2
    for number, at in enumerate(columns):
        lines = style.paint("dim", ("│ " if style.unicode else "| ") * number)
        yield " " * indent + lines + checked[0].probes[at].probe
    for name, (first, *_rest) in zip(names, shown, strict=True):
        row = pad(name, indent) + " ".join(_sign(first.probes[at].outcome, style) for at in columns)
        where = "  " + style.paint("dim", one_line(", ".join(first.experiments))) if several else ""
        yield clip(row + where, width, style.ellipsis)
    if rest := sum(map(len, groups[_MOST_ROWS:])):
        yield style.paint("dim", and_more(rest))
    seen = {group[0].probes[at].outcome for group in shown for at in columns}
    legend = {f"{_sign(one, style)} {_(looks[3])}": None for one, looks in _LOOKS.items() if one in seen}
    yield from ("", *flow(list(legend), width, "   "))


def _grouped(checked: Sequence[CheckedEval]) -> list[list[CheckedEval]]:
    """In the order given or, where not all can be shown, the worst first."""
    groups: dict[Hashable, list[CheckedEval]] = defaultdict(list)
    singly = len(checked) <= _MOST_LISTED_SINGLY
    for one in checked:
        outcomes = tuple(probe.outcome for probe in one.probes)
        groups[one.eval if singly else one.function, tuple(one.experiments), outcomes].append(one)
    rows = list(groups.values())
    return rows if len(rows) <= _MOST_ROWS else sorted(rows, key=_badness, reverse=True)


def _badness(group: Sequence[CheckedEval]) -> tuple[int, int]:
    looks = Counter(_LOOKS.get(probe.outcome, _UNKNOWN) for probe in group[0].probes)
    return looks[_HOLE], looks[_UNKNOWN]


def _name(group: Sequence[CheckedEval]) -> str:
    if len(group) == 1:
        return one_line(group[0].eval)
    return _("{function} ({count:,} cases)").format(function=one_line(group[0].function), count=len(group))


def _sign(outcome: int, style: Style) -> str:
    role, sign, ascii_sign, _name = _LOOKS.get(outcome, _UNKNOWN)
    return style.paint(role, sign if style.unicode else ascii_sign)
