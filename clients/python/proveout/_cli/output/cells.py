"""Lays text out by terminal cells. Widths ignore our own colour codes, the only escapes that text holds."""

import re
from collections.abc import Container, Sequence

# The width of a log: it has no edge, and a line that is whole can be searched for.
ENDLESS = 10_000

_COLOUR = re.compile(r"(\x1b\[[0-9;]*m)")
# Chinese has no spaces. A line may end after any character, unless that parts it from its punctuation.
_CHINESE_BREAK = r"(?<=[\u4e00-\u9fff，。、；：？！）”])(?=[\w（“`])|(?<=[A-Za-z0-9`])(?=（)"
_GAP = "  "
_ROOM_FOR_BOTH_ENDS = 18


def cells(text: str) -> int:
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
    """The end of uncoloured text, which is where ids differ, and its start too if there is room."""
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
    low, high = 0, len(text)
    while low < high:
        middle = (low + high + 1) // 2
        if cells(text[:middle]) <= width:
            low = middle
        else:
            high = middle - 1
    return text[:low]


def natural(name: str) -> str:
    """A sort key that puts case 2 before case 10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), name)
