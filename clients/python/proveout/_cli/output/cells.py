"""Lays text out for a terminal: widths, clipping, wrapping, tables and lists of next steps.

Widths are in cells, and ignore our own colour codes, which are the only escapes that text holds.
"""

import bisect
import re
from collections.abc import Container, Iterable, Sequence

from proveout._cli.output.terminal import Style
from proveout_common.text.i18n import _

_COLOUR = re.compile(r"(\x1b\[[0-9;]*m)")
# Chinese has no spaces. A line may end after any character, unless that parts it from its punctuation.
_CHINESE_BREAK = r"(?<=[\u4e00-\u9fff，。、；：？！）”])(?=[\w（“`])|(?<=[A-Za-z0-9`])(?=（)"
_GAP = "  "
_ROOM_FOR_BOTH_ENDS = 18


def cells(text: str) -> int:
    """How many columns of a terminal the text takes."""
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def clip(text: str, width: int, ellipsis: str = "...") -> str:
    """The start of the text, in at most that many cells."""
    if cells(text) <= width:
        return text
    room = width - len(ellipsis)
    if room < 1:
        room, ellipsis = max(width, 0), ""
    kept = []
    for part in _COLOUR.split(text):
        if part.startswith("\x1b"):
            kept.append(part)
        elif room >= 0:
            fits = cells(part) <= room
            kept.append(part if fits else _start(part, room) + ellipsis)
            room = room - cells(part) if fits else -1
    return "".join(kept)


def clip_middle(text: str, width: int, ellipsis: str = "...") -> str:
    """Uncoloured text cut to that many cells: its end, where ids differ, and its start if there is room."""
    if cells(text) <= width:
        return text
    room = width - len(ellipsis)
    if room < 2:
        return clip(text, width, "")
    head = _start(text, room // 3 if room >= _ROOM_FOR_BOTH_ENDS else 0)
    return head + ellipsis + _start(text[::-1], room - cells(head))[::-1]


def pad(text: str, width: int, *, right: bool = False) -> str:
    spaces = " " * (width - cells(text))
    return spaces + text if right else text + spaces


def table(rows: Sequence[Sequence[str]], *, right: Container[int] = (), indent: str = "") -> list[str]:
    """Rows in aligned columns. A column that is empty throughout takes no room."""
    widths = [max(map(cells, column)) for column in zip(*rows, strict=True)]
    shown = [index for index, width in enumerate(widths) if width]
    return [
        (indent + _GAP.join(pad(row[i], widths[i], right=i in right) for i in shown)).rstrip() for row in rows
    ]


def titled_table(rows: Sequence[Sequence[str]], style: Style, *, right: Container[int] = ()) -> list[str]:
    """A table whose first row has the columns' titles."""
    return table([[style.paint("dim", title) for title in rows[0]], *rows[1:]], right=right)


def next_steps(steps: Iterable[tuple[str, str]], style: Style, width: int) -> list[str]:
    """Commands to type, each with its reason. None is cut: where they do not fit, the reasons go above."""
    rows = [[style.paint("active", command), style.paint("dim", f"# {why}")] for command, why in steps]
    if not rows:
        return []
    lines = table(rows, indent="  ")
    if max(map(cells, lines)) > width:
        lines = [f"  {cell}" for row in rows for cell in reversed(row)]
    return [_("Next:"), *lines]


def flow(parts: Sequence[str], width: int, separator: str, indent: str = "") -> list[str]:
    """The parts on as few lines as hold them, never breaking one."""
    lines: list[str] = []
    for part in filter(None, parts):
        if lines and cells(joined := lines[-1] + separator + part) <= width:
            lines[-1] = joined
        else:
            lines.append(indent + part if lines else part)
    return lines


def wrapped(line: str, width: int, indent: str = "") -> list[str]:
    """One line of prose, broken between words. The indent is for the lines after the first."""
    if line and cells(line) <= width:
        return [line]
    lines: list[str] = []
    for word in filter(None, line.split(" ")):
        for index, piece in enumerate([word] if word.isascii() else re.split(_CHINESE_BREAK, word)):
            if lines and cells(joined := lines[-1] + ("" if index else " ") + piece) <= width:
                lines[-1] = joined
            else:
                lines.append(indent + piece if lines else piece)
    return lines


def folded(line: str, width: int) -> list[str]:
    """Like `wrapped`, for uncoloured text, but it also breaks a word that no line could hold."""
    pieces = []
    for rest in wrapped(line, width):
        while rest:
            pieces.append(_start(rest, width) or rest[0])
            rest = rest[len(pieces[-1]) :]
    return pieces


def _start(text: str, width: int) -> str:
    if text.isascii():
        return text[:width]
    return text[: bisect.bisect_right(range(len(text)), width, key=lambda last: cells(text[: last + 1]))]


def natural(name: str) -> str:
    """A sort key that puts case 2 before case 10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), name)
