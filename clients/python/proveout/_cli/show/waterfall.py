"""A tree of timed things, each with a bar on one time axis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from proveout._cli.output.cells import cells, clip, pad
from proveout._cli.show.page import Page
from proveout_common.text.display import seconds

_WIDEST = 140
_PIPE_BAR = 30


@dataclass
class Bar:
    # Safe to print, like the note and the details.
    label: str
    start: float
    # None if it never ended.
    duration: float | None
    role: str = "reused"
    note: str = ""
    # Lines under the label.
    details: list[str] = field(default_factory=list)
    children: list["Bar"] = field(default_factory=list)
    # It stands for several that were left out, so it has no place on the axis.
    is_summary: bool = False


def add_waterfall(page: Page, roots: Sequence[Bar], most: int | None = None) -> int:
    """Returns how many bars were left out."""
    width = min(page.width, _WIDEST)
    rows = list(_walk(roots, deepest=width // 16))
    timed = [bar for _, _, bar in rows if not bar.is_summary]
    origin = min(bar.start for bar in timed)
    extent = max(bar.start + (bar.duration or 0) for bar in timed) - origin
    shown = rows[:most]
    labels = [
        page.dim(page.drawn(branch)) + bar.label + (f"  {page.dim(bar.note)}" if bar.note else "")
        for branch, _, bar in shown
    ]
    left = min(max(map(cells, labels)), width // 2 if page.is_terminal else width - _PIPE_BAR)
    room = width - left - 10 if page.is_terminal else _PIPE_BAR
    page.add(" " * (left + 10) + page.dim("0" + pad(seconds(extent), room - 1, right=True)))
    for label, (_, trunk, bar) in zip(labels, shown, strict=True):
        time = pad("-" if bar.duration is None else seconds(bar.duration), 6, right=True)
        drawn = "" if bar.is_summary else _drawn(page, bar, origin, extent, room)
        page.add(f"{pad(clip(label, left, page.style.ellipsis), left)}  {time}  {drawn}")
        for detail in bar.details:
            page.add(page.dim(page.drawn(trunk + ("│ " if bar.children else "  ")) + detail))
    return len(rows) - len(shown)


def _drawn(page: Page, bar: Bar, origin: float, extent: float, room: int) -> str:
    scale = room / extent if extent > 0 else 0
    first = min(round((bar.start - origin) * scale), room - 1)
    length = min(round((bar.start - origin + (bar.duration or 0)) * scale), room) - first
    is_brief = (bar.duration or 0) * scale < 0.5
    return " " * first + page.style.paint(bar.role, page.drawn("╸" if is_brief else "━" * max(length, 1)))


def _walk(roots: Sequence[Bar], deepest: int) -> Iterator[tuple[str, str, Bar]]:
    """Each bar, with the lines that lead to it and those that pass below it. Deep levels share an indent."""
    pending = [("", "", bar) for bar in reversed(roots)]
    while pending:
        branch, trunk, bar = pending.pop()
        yield branch, trunk, bar
        stem = trunk[: 2 * deepest]
        for position, child in enumerate(reversed(bar.children)):
            pending.append((stem + ("├ " if position else "└ "), stem + ("│ " if position else "  "), child))
