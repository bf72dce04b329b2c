"""Standard output or standard error, unbuffered, and what it can show."""

import codecs
import os
import select
from collections.abc import Mapping
from typing import Protocol

from proveout._cli.output.style import Style


class Terminal(Protocol):
    def write(self, text: str) -> None:
        """Writes all of it, or raises OSError."""

    def size(self) -> tuple[int, int]:
        """Columns and rows, now."""

    def is_abandoned(self) -> bool:
        """Whether it is a pipe that has lost its reader."""

    def in_background(self) -> bool:
        """Whether the terminal now belongs to another job, such as the user's shell."""


class Descriptor:
    """A Terminal on a file descriptor. Without a buffer, a failed write leaves nothing to fail at exit."""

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
        poller = select.poll()
        poller.register(self._number, 0)
        return any(events & select.POLLERR for _, events in poller.poll(0))

    def in_background(self) -> bool:
        try:
            return os.tcgetpgrp(self._number) not in (0, os.getpgrp())
        except OSError:
            return False
