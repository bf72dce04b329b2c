"""A screen of text, and the words that its parts share. What users and agents wrote is made safe here."""

import time
from collections.abc import Mapping, Sequence

from proveout._cli.output.cells import cells, clip, clip_middle, next_steps, pad
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.terminal import Style
from proveout._cli.output.wording import defused
from proveout._json.attempts import VERDICT_NAMES
from proveout_common.text.display import one_line, plain
from proveout_common.text.i18n import N_, _, ngettext
from proveout_protos.model_pb2 import Attempt

# A command's arguments, and why to type it.
Step = tuple[Sequence[str], str]

_NARROWEST = 40
# Nobody sees a pipe's right edge, so lines there are cut only to keep the output short.
_PIPE_WIDTH = 160
_LABEL = 9
_NOTES_END = 100
_ASCII = str.maketrans("│├└─━╸→", "||`-=|>")

_WORDS = {
    N_("passed"),
    N_("failed"),
    N_("errored"),
    N_("skipped"),
    N_("completed"),
    N_("waiting"),
    N_("rejected"),
    N_("added"),
    N_("modified"),
    N_("deleted"),
}
_COUNTS = {
    "passed": N_("{count} passed"),
    "failed": N_("{count} failed"),
    "errored": N_("{count} errored"),
    "skipped": N_("{count} skipped"),
    "unavailable": N_("{count} unavailable"),
    None: N_("{count} not judged"),
}


class Page:
    def __init__(self, style: Style, width: int, invocation: Invocation, *, is_terminal: bool) -> None:
        self.style = style
        self.is_terminal = is_terminal
        self.width = max(width, _NARROWEST if is_terminal else _PIPE_WIDTH)
        self._invocation = invocation
        self._lines: list[str] = []

    def text(self) -> str:
        return defused("".join(f"{line}\n" for line in self._lines))

    def add(self, *lines: str) -> None:
        """Adds lines that are safe already. Each is cut at the right edge."""
        self._lines += [clip(line, self.width, self.style.ellipsis).rstrip() for line in lines]

    def add_whole(self, *lines: str) -> None:
        """Adds lines that are safe already, and must not be cut."""
        self._lines += lines

    def rows(self, line: str, margin: int) -> list[str]:
        """Makes one line of any text safe. A terminal gets it wrapped, and a pipe in one piece."""
        safe = plain(line.removesuffix("\r"))
        if not self.is_terminal:
            return [safe]
        safe, room = safe.expandtabs(4), self.width - margin
        indent = " " * min(len(safe) - len(safe.lstrip(" ")), room // 3)
        return [indent + row for row in _wrap(safe[len(indent) :], room - len(indent))]

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def heading(self, title: str, note: str = "") -> None:
        self.gap()
        self.add(f"{self.style.paint('bold', title)}  {self.dim(note)}")

    def rule(self) -> None:
        self.gap()
        self.add(self.dim(self.drawn("─") * min(self.width, _NOTES_END)))

    def drawn(self, signs: str) -> str:
        """Line-drawing signs, or their stand-ins where only ASCII can be written."""
        return signs if self.style.unicode else signs.translate(_ASCII)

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

    def name(self, text: str, width: int) -> str:
        """An id, shortened in the middle so that it keeps its end."""
        return clip_middle(one_line(text), width, self.style.ellipsis)

    def sided(self, left: str, notes: Sequence[str]) -> None:
        """Adds a line with notes on its right. Its left part gives way to them, or else they go below."""
        right = self.dim("  ".join(filter(None, notes)))
        room = self.width - cells(right) - 2
        if cells(left) <= room or room >= self.width * 3 // 5:
            padded = pad(clip(left, room, self.style.ellipsis), min(room, _NOTES_END - cells(right) - 2))
            self.add(f"{padded}  {right}")
        else:
            self.add(left, pad(right, min(self.width, _NOTES_END), right=True))

    def field(self, label: str, text: str, *, indent: int = 4, most: int = 3, tail: bool = False) -> None:
        """Adds any text under a label, wrapped, in at most so many lines: its first ones, or its last."""
        margin = indent + (_LABEL + 1 if label else 0)
        source = [line for line in text.rstrip().split("\n") if line.strip()]
        lines: list[str] = []
        room = self.width - margin
        is_cut = len(source) > most
        for line in source[-most:] if tail else source[:most]:
            piece = line[-most * room - 1 :] if tail else line[: most * room + 1]
            is_cut |= len(piece) < len(line)
            lines += _wrap(plain(piece.rstrip("\r")).expandtabs(4), room)
        if is_cut or len(lines) > most:
            dots = self.style.ellipsis
            lines = lines[-most:] if tail else lines[:most]
            if tail:
                lines[0] = f"{dots} {lines[0].lstrip()}"
            else:
                lines[-1] = f"{lines[-1]} {dots}"
        start = " " * indent + (self.dim(pad(label, _LABEL)) + " " if label else "")
        self.add(*((" " * margin if number else start) + line for number, line in enumerate(lines)))

    def say(self, sentence: str, indent: int = 0) -> None:
        self.add(*(" " * indent + row for row in _wrap(one_line(sentence), self.width - indent)))

    def left_out(self, what: str, words: Sequence[str] = (), indent: int = 2) -> None:
        """Says what is not shown, and ends with the whole command that shows it."""
        rows = _wrap(f"{self.style.ellipsis} {what}", self.width - indent)
        lines = [" " * indent + self.dim(row) for row in rows]
        if words:
            command = self.dim(self._invocation.command(*words))
            if cells(joined := f"{lines[-1]}  {command}") <= self.width or not self.is_terminal:
                lines[-1] = joined
            else:
                lines.append(" " * min(indent, max(self.width - cells(command), 0)) + command)
        self._lines += lines

    def more(self, count: int, words: Sequence[str] = (), indent: int = 2) -> None:
        """Says how many more there are, if any."""
        if count > 0:
            self.left_out(_("{count} more").format(count=f"{count:,}"), words, indent)

    def next(self, steps: Sequence[Step]) -> None:
        """Adds commands to type, each with its reason. They are never cut."""
        commands = [(self._invocation.command(*words), why) for words, why in steps]
        self.gap()
        self._lines += next_steps(commands, self.style, self.width)


def _wrap(line: str, width: int) -> list[str]:
    """Breaks a line at spaces near the width where there are any, and keeps all other spaces."""
    width = max(width, 2)
    lines: list[str] = []
    at = 0
    while True:
        # Only so much is measured at a time, or a long line would take quadratic time.
        head = clip(line[at : at + 4 * width], width, "") or line[at : at + 1]
        if at + len(head) >= len(line):
            return [*lines, head]
        space = line.rfind(" ", at + len(head) // 2 + 1, at + len(head) + 1)
        lines.append(line[at:space] if space > 0 else head)
        at = space + 1 if space > 0 else at + len(head)


def word(name: str | None) -> str:
    """A verdict, status or change in the reader's language. JSON keeps the English words."""
    return _(name) if name in _WORDS else _("never ended")


def verdict_of(attempt: Attempt) -> str:
    return VERDICT_NAMES.get(attempt.verdict, "errored")


def tally(counts: Mapping[str | None, int]) -> str:
    return _(", ").join(
        _(text).format(count=f"{counts[name]:,}") for name, text in _COUNTS.items() if counts.get(name)
    )


def attempts_counted(count: int) -> str:
    return ngettext("{count} attempt", "{count} attempts", count).format(count=f"{count:,}")


def turn_name(index: int) -> str:
    return _("turn {number}").format(number=index)


def moment(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_time))
