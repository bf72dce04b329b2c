"""Tells from a stack which of the project's code is behind a file access."""

import functools
import itertools
import linecache
import os
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from types import FrameType

from proveout._sdk.evaluation import list_cases
from proveout._worker.fingerprint.codebase import Codebase
from proveout._worker.fingerprint.modules import Piece

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = os.path.dirname(os.__file__) + os.sep
_IMPORT_SYSTEM = ("<frozen importlib", f"{_STANDARD}importlib{os.sep}")
# Our own frames that act for the user, or merely listen.
_TRANSPARENT = (
    f"{_OURS}_cases{os.sep}",
    f"{_OURS}_worker{os.sep}audit.py",
    f"{_OURS}_sdk{os.sep}arguments.py",
)
# These search sys.path, whatever the user's code does.
_BOOKKEEPING = (
    f"{_STANDARD}importlib{os.sep}metadata{os.sep}",
    "<frozen zipimport",
)

_Cached = type(functools.cache(id))


@dataclass
class Callers:
    # Innermost first.
    pieces: list[Piece] = field(default_factory=list)
    # The statement or argument that is running because its module is being imported.
    importing: Piece | None = None
    # Whether the stack goes back to the worker's own call. That of a thread or a task does not.
    is_whole: bool = False
    # Whether a library that the project's code called shows signs of keeping what it reads.
    is_cached: bool = False


def is_incidental(frame: FrameType, path: str) -> bool:
    """Whether it is proveout or Python that wants the file, and not the user's code or a library."""
    for caller in _stack(frame):
        file = caller.f_code.co_filename
        if file.startswith(_BOOKKEEPING) or caller.f_code.co_name == "_fill_cache":
            return True
        if file == linecache.__file__ and path.endswith(".py"):
            return True
        if file.startswith(_OURS):
            if not file.startswith(_TRANSPARENT):
                return True
        elif not _is_standard(file):
            return False
    return False


def is_library(frame: FrameType, codebase: Codebase) -> bool:
    """Whether the nearest caller outside the import system is neither the project nor proveout."""
    files = (caller.f_code.co_filename for caller in _stack(frame))
    file = next((file for file in files if not file.startswith(_IMPORT_SYSTEM)), _OURS)
    return not file.startswith(_OURS) and codebase.files.relative(file) is None


def callers(frame: FrameType | None, codebase: Codebase, imported: Container[str]) -> Callers:
    found = Callers()
    for_cases = False
    for caller in _stack(frame):
        code = caller.f_code
        path = codebase.files.relative(code.co_filename)
        if path is None or path not in imported:
            found.is_cached |= not found.pieces and _may_cache(caller)
            for_cases |= code is list_cases.__code__
            found.is_whole |= code.co_filename.startswith(_OURS) and bool(found.pieces)
            continue
        line, _, column, _ = next(itertools.islice(code.co_positions(), caller.f_lasti // 2, None))
        if piece := codebase.module(path).piece_at(line or caller.f_lineno or 0, column):
            found.pieces.append(piece)
            found.is_whole = False
        if code.co_name == "<module>":
            arguments = (p for p in found.pieces if p not in p.module.statements)
            # A generator of cases runs only when the declaration lists it.
            found.importing = next(
                arguments, piece.arguments[0] if for_cases and piece and piece.arguments else piece
            )
            break
    return found


def _may_cache(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_filename.startswith((_OURS, *_IMPORT_SYSTEM)):
        return False
    is_wrapped = isinstance(frame.f_globals.get(code.co_name), _Cached)
    return is_wrapped or any("cache" in name.lower() for name in code.co_names)


def _is_standard(file: str) -> bool:
    return file.startswith((_STANDARD, "<frozen ")) and "-packages/" not in file


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
