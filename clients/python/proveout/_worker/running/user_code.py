"""Tells the user's frames from those of proveout and of libraries."""

import linecache
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from traceback import walk_tb
from types import FrameType, TracebackType

from proveout._sdk.wire import wire_text
from proveout._worker.patches.asserts import ASSERT_LINES
from proveout._worker.patches.audit import STANDARD, is_installed, is_standard
from proveout._worker.reuse.inputs import OURS
from proveout_protos.model_pb2 import SourceLine

_MOST_FRAMES = 30

# A frame, and the line that it stood on.
Position = tuple[FrameType, int]


def is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(OURS)


def is_foreign(frame: FrameType) -> bool:
    """Whether it belongs to the user or to an installed library: neither to proveout nor to Python."""
    return not (is_ours(frame) or is_standard(frame.f_code.co_filename))


def stack_from(frame: FrameType | None) -> Iterator[Position]:
    """A running stack, innermost first."""
    while frame is not None:
        yield frame, frame.f_lineno or 0
        frame = frame.f_back


def stack_of_traceback(traceback: TracebackType | None) -> list[Position]:
    """The stack that an exception went through, innermost first."""
    return [(frame, line or 0) for frame, line in walk_tb(traceback)][::-1]


def stack_of_coroutine(coroutine: object) -> list[Position]:
    """Where a suspended coroutine waits, innermost first."""
    stack = []
    while not getattr(coroutine, "cr_running", True) and (frame := getattr(coroutine, "cr_frame", None)):
        stack.append((frame, frame.f_lineno or 0))
        coroutine = getattr(coroutine, "cr_await", None)
    return stack[::-1]


class UserCode:
    """Finds the lines of one project's Python files in stacks."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._prefix = os.path.join(root, "")
        self._paths: dict[str, str | None] = {}

    def path_of(self, file: str) -> str | None:
        """A file's path from the root, if it is the user's."""
        try:
            return self._paths[file]
        except KeyError:
            full = os.path.normpath(file)
            inside = full.startswith(self._prefix) and not full.startswith((*OURS, STANDARD))
            path = full[len(self._prefix) :]
            self._paths[file] = wire_text(path) if inside and not is_installed(f"/{path}") else None
            return self._paths[file]

    def helper_path(self, file: str) -> str:
        """A file's path from the root, if its asserts count: it is in the project, or source beside it."""
        return self.path_of(file) or (
            wire_text(os.path.relpath(file, self.root)) if file in ASSERT_LINES else ""
        )

    def locate(self) -> SourceLine:
        """The line of the user's code that led to this call. Empty if there is none."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            if path := self.path_of(frame.f_code.co_filename):
                return SourceLine(file=path, line=frame.f_lineno)
            frame = frame.f_back
        return SourceLine()

    def definition(self, frame: FrameType) -> SourceLine:
        code = frame.f_code
        return SourceLine(file=self.path_of(code.co_filename) or "", line=code.co_firstlineno)

    def first_line(self, stack: Iterable[Position]) -> SourceLine | None:
        for frame, line in stack:
            if path := self.path_of(frame.f_code.co_filename):
                return SourceLine(file=path, line=line)
        return None

    def traceback(self, stack: Iterable[Position]) -> str:
        """The user's frames as Python prints them, innermost last."""
        entries = []
        for frame, line in stack:
            file = frame.f_code.co_filename
            if path := self.path_of(file):
                text = linecache.getline(file, line).strip()
                entries.append(f'  File "{path}", line {line}, in {frame.f_code.co_name}\n    {text}\n')
                if len(entries) == _MOST_FRAMES:
                    break
        return wire_text("".join(reversed(entries)))
