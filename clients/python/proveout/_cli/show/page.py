"""A screen of text in the making. Whatever users and agents wrote is made safe on its way in."""

from collections.abc import Sequence

from proveout._feedback.cells import cells, clip, pad, table
from proveout._feedback.invocation import Invocation
from proveout._feedback.style import Style
from proveout._feedback.wording import defused
from proveout._text import one_line, plain

_NARROWEST = 40
# Nobody sees a pipe's right edge, so lines there are cut only to keep the output short.
_PIPE_WIDTH = 160
_LABEL = 9
_NOTES_END = 90


class Page:
    def __init__(self, style: Style, width: int, invocation: Invocation, *, is_terminal: bool) -> None:
        self.style = style
        self.width = max(width, _NARROWEST if is_terminal else _PIPE_WIDTH)
        self._invocation = invocation
        self._lines: list[str] = []

    def text(self) -> str:
        return defused("".join(f"{line}\n" for line in self._lines))

    def add(self, *lines: str) -> None:
        """Lines that are safe already. Each is cut at the right edge."""
        self._lines += [clip(line, self.width, self.style.ellipsis).rstrip() for line in lines]

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def heading(self, title: str, note: str = "") -> None:
        self.gap()
        self.add(f"{self.style.paint('bold', title)}  {self.dim(note)}")

    def dim(self, text: str) -> str:
        return self.style.paint("dim", text)

    def mark(self, outcome: str | None) -> str:
        if outcome in ("passed", "failed", "errored"):
            return self.style.mark(outcome)
        if outcome == "unavailable":
            return self.style.paint("errored", "?")
        return self.style.paint("skipped" if outcome else "dim", self.style.sign("waiting"))

    def short(self, text: str, width: int) -> str:
        return clip(one_line(text), width, self.style.ellipsis)

    def sided(self, left: str, right: str) -> None:
        """A line with notes on its right. Its left part gives way to them, or else they go below."""
        room = self.width - cells(right) - 2
        if cells(left) <= room or room >= self.width * 3 // 5:
            padded = pad(clip(left, room, self.style.ellipsis), min(room, _NOTES_END - cells(right) - 2))
            self.add(f"{padded}  {right}")
        else:
            self.add(left, f"    {right}")

    def field(self, label: str, text: str, *, indent: int = 4, most: int = 3, tail: bool = False) -> None:
        """Any text under a label, wrapped, in at most so many lines: its first ones, or its last."""
        margin = indent + (_LABEL + 1 if label else 0)
        source = text.strip("\n").rstrip().split("\n")
        lines: list[str] = []
        room = self.width - margin
        for line in source[-most:] if tail else source[:most]:
            piece = line[-most * room - 1 :] if tail else line[: most * room + 1]
            lines += _wrap(plain(piece.rstrip("\r")).expandtabs(4), room)
        if len(lines) > most or len(source) > most:
            dots = self.style.ellipsis
            lines = lines[-most:] if tail else lines[:most]
            if tail:
                lines[0] = f"{dots} {lines[0].lstrip()}"
            else:
                lines[-1] = f"{lines[-1]} {dots}"
        start = " " * indent + (self.dim(pad(label, _LABEL)) + " " if label else "")
        self.add(*((" " * margin if number else start) + line for number, line in enumerate(lines)))

    def more(self, count: int, what: str) -> None:
        if count > 0:
            self.add(self.dim(f"  {self.style.ellipsis} {count:,} {what}"))

    def next(self, steps: Sequence[tuple[Sequence[str], str]]) -> None:
        """Commands to type, each with its reason. They are never cut."""
        rows = [
            [self.style.paint("active", self._invocation.command(*words)), self.dim(f"# {why}")]
            for words, why in steps
        ]
        lines = table(rows, indent="  ")
        if max(map(cells, lines)) > self.width:
            lines = [f"  {cell}" for row in rows for cell in reversed(row)]
        self.gap()
        self._lines += ["Next:", *lines]


def _wrap(line: str, width: int) -> list[str]:
    """Breaks at a space where there is one nearby, and keeps all other spaces."""
    lines = []
    while cells(line) > width:
        head = clip(line, width, "")
        space = head.rfind(" ")
        end = space if space > len(head) // 2 else len(head)
        lines.append(line[:end])
        line = line[end:].removeprefix(" ")
    return [*lines, line]
