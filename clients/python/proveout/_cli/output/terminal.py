"""Standard output and standard error: what they can show, and how to write to them."""

import codecs
import json
import os
import select
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

_CODES = {
    "bold": "1",
    "dim": "2",
    "passed": "32",
    "failed": "31",
    "errored": "35",
    "warning": "33",
    "active": "36",
    "reused": "34",
    "skipped": "33",
}

# Each sign, and what stands for it where the encoding has only ASCII.
_SIGNS = {
    "passed": ("✓", "+"),
    "failed": ("✗", "x"),
    "errored": ("!", "!"),
    "warning": ("▲", "*"),
    "waiting": ("◦", "-"),
    "ellipsis": ("…", "..."),
    "separator": (" · ", ", "),
    "times": ("×", "x"),
    "range": ("–", "-"),
    "spinner": ("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏", "|/-\\"),
}

# The width of a log: it has no edge, and a line that is whole can be searched for.
ENDLESS = 10_000


@dataclass(frozen=True)
class Style:
    """The colours and signs that an output can show. `role` names one of the colours."""

    colour: bool = False
    unicode: bool = False

    def paint(self, role: str, text: str) -> str:
        return f"\x1b[{_CODES[role]}m{text}\x1b[0m" if self.colour and text else text

    def sign(self, name: str) -> str:
        return _SIGNS[name][not self.unicode]

    def mark(self, role: str) -> str:
        return self.paint(role, self.sign(role))

    @property
    def ellipsis(self) -> str:
        return self.sign("ellipsis")

    @property
    def separator(self) -> str:
        return self.paint("dim", self.sign("separator"))


PLAIN = Style()


class Terminal:
    """An output, by its descriptor. It has no buffer, so a failed write leaves nothing to fail at exit."""

    def __init__(self, number: int, encoding: str, environ: Mapping[str, str]) -> None:
        self._number = number
        self._encoding = codecs.lookup(encoding).name
        self.is_terminal = os.isatty(number)
        self.can_redraw = self.is_terminal and environ.get("TERM") != "dumb"
        self.style = Style(
            colour=self.can_redraw and not environ.get("NO_COLOR"), unicode=self._encoding == "utf-8"
        )
        columns = environ.get("COLUMNS", "")
        self._usual_columns = int(columns) if columns.isdecimal() and int(columns) else 100

    def write(self, text: str) -> None:
        data = memoryview(text.encode(self._encoding, "backslashreplace"))
        while data:
            try:
                data = data[os.write(self._number, data) :]
            except BlockingIOError:
                select.select([], [self._number], [])

    def size(self) -> tuple[int, int]:
        try:
            columns, rows = os.get_terminal_size(self._number)
        except OSError:
            columns, rows = 0, 0
        return columns or self._usual_columns, rows or 24

    def is_abandoned(self) -> bool:
        """Whether it is a pipe that has lost its reader."""
        poller = select.poll()
        poller.register(self._number, 0)
        return any(events & select.POLLERR for _, events in poller.poll(0))

    def in_background(self) -> bool:
        """Whether the terminal now belongs to another job, such as the user's shell."""
        try:
            return os.tcgetpgrp(self._number) not in (0, os.getpgrp())
        except OSError:
            return False


def standard_output() -> Terminal:
    return Terminal(1, sys.stdout.encoding, os.environ)


def standard_error() -> Terminal:
    return Terminal(2, sys.stderr.encoding, os.environ)


def look() -> tuple[Style, int]:
    """The style and the width to lay standard output out for. Only a terminal has an edge."""
    output = standard_output()
    return (output.style, output.size()[0]) if output.is_terminal else (Style(), ENDLESS)


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)
    sys.stdout.flush()


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False))
