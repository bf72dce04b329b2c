"""Tells from a stack which code is behind a read, and where what is read may be kept for later attempts."""

import gc
import inspect
import itertools
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import NamedTuple

from proveout._formats import cases
from proveout._project.arguments import spellchecked
from proveout._sdk.evaluation import list_cases
from proveout._worker import patches
from proveout._worker.patches.audit import STANDARD, is_standard
from proveout._worker.reuse.guards import Origins, Site, site_at
from proveout._worker.reuse.inputs import OURS
from proveout._worker.reuse.libraries import Libraries
from proveout._worker.reuse.modules import Piece
from proveout._worker.reuse.reach import Reach
from proveout._worker.reuse.syntax import Span

# A piece of the project's code, or a unit of a library. What it holds counts for all who can reach it.
Holder = Piece | str

# Our own code that acts for the user, or merely listens. A read that any other of ours makes is no input.
# These come from the imports, so that moving one of them cannot leave this behind.
_TRANSPARENT = (
    *(os.path.join(folder, "") for folder in (*patches.__path__, *cases.__path__)),
    spellchecked.__code__.co_filename,
)
# The modules of the standard library that keep what they read where no object of the user's shows it.
_STANDARD_CACHES = tuple(STANDARD + name for name in ("gettext.py", "linecache.py", "zoneinfo/"))
_LOOKUPS = ("os", "posixpath", "collections", "collections.abc", "_collections_abc", "string")
_EVENT_LOOP = f"{STANDARD}asyncio/events.py"
# In the place of a holder: every attempt can reach it.
EVERYONE = "*"

_looking = threading.Lock()


@dataclass
class Callers:
    # Innermost first.
    pieces: list[Piece] = field(default_factory=list)
    holders: set[Holder] = field(default_factory=set)
    # The statement or argument that is running because its module is being imported.
    importing: Piece | None = None
    # Whether a library is being imported, which is the same whoever asked for it.
    in_library_import: bool = False
    # Whether the stack goes back to the worker's own call. That of a thread or a task does not.
    is_whole: bool = False


class _Spot(NamedTuple):
    piece: Piece
    site: Site


class Stacks:
    def __init__(self, reach: Reach, libraries: Libraries) -> None:
        # What each holder has been seen to import.
        self.imports: dict[Holder, set[str]] = {}
        self._reach = reach
        self._libraries = libraries
        self._files = reach.codebase.files
        self._spots: dict[tuple[str, CodeType, int], _Spot | None] = {}

    def importers(self, frame: FrameType | None, name: str) -> list[Holder]:
        """The code that imports a module, given the frame that `asker` found."""
        if frame is None:
            return [EVERYONE]
        if frame.f_code.co_filename.startswith(OURS):
            return []
        if not self._is_project(frame):
            unit = self._libraries.unit_of(frame)
            # Generated code, such as a compiled template, imports for the code that runs it.
            return [unit] if unit else self.importers(asker(frame.f_back), name)
        if (piece := self._piece(frame)) is None:
            return [EVERYONE]
        # `import a, b` is a piece for each name.
        top, line = name.partition(".")[0], piece.span[0][0]
        same_line = (other for other in piece.module.statements_on(line) if other.span == piece.span)
        return [one for one in same_line if any(i.loads[:1] == (top,) for i in one.names.imports)] or [piece]

    def callers(self, innermost: FrameType | None) -> Callers:
        found = Callers()
        inner: CodeType | None = None
        for_cases = asks_for_arguments = is_direct = False
        is_plain = True
        for frame in _stack(innermost):
            code = frame.f_code
            file = code.co_filename
            if file == _EVENT_LOOP:
                break
            if file.startswith(OURS):
                for_cases |= code is list_cases.__code__
                found.is_whole |= is_direct and not file.startswith(_TRANSPARENT)
            elif is_standard(file):
                if file.startswith(_STANDARD_CACHES):
                    found.holders.add(EVERYONE)
            elif self._is_project(frame):
                if spot := self._spot(frame):
                    found.pieces.append(spot.piece)
                    asks_for_arguments = self._keep(spot, inner, asks_for_arguments, found.holders)
                    asks_for_arguments |= bool(code.co_flags & inspect.CO_GENERATOR)
                is_plain = code.co_argcount + code.co_kwonlyargcount <= 2 and "." not in code.co_qualname
                if code.co_name == "<module>":
                    found.importing = _statement(found.pieces, for_cases) if spot else None
                    return found
                found.is_whole, is_direct, inner = False, True, code
                continue
            elif unit := self._libraries.unit_of(frame):
                found.holders.add(unit)
                if _is_being_imported(frame):
                    found.in_library_import = True
                    return found
                found.is_whole, is_direct, inner = False, True, code
                continue
            is_direct, inner = False, code
        if asks_for_arguments and found.pieces and not found.pieces[-1].declares and not is_plain:
            # An object or a partial may bring along more than the attempt's own arguments.
            found.holders.add(found.pieces[-1])
        return found

    def is_users(self, frame: FrameType | None) -> bool:
        """Whether a frame runs plain source, in the project or beside it."""
        return frame is None or frame.f_code.co_filename in self._libraries.sources

    def is_lookup_by_user(self, frame: FrameType | None) -> bool:
        """Whether the user's code names a variable, as it does not when it asks for the terminal's size."""
        outside = (one for one in _stack(frame) if one.f_globals.get("__name__") not in _LOOKUPS)
        return self.is_users(next(outside, None))

    def state(self, pieces: Iterable[Piece]) -> set[Holder]:
        """All that some code uses and that can last from one attempt to the next."""
        used = self._reach.used(pieces)
        return self._reach.lasting(used) | self._units(used)

    def _keep(self, spot: _Spot, inner: CodeType | None, by_arguments: bool, holders: set[Holder]) -> bool:
        """Adds where one frame may keep what is read. Says whether its caller's arguments have a say."""
        piece, site = spot
        written = self._reach.written_by(piece)
        holders |= written | self._units(self._reach.imports_written_by(piece))
        deciding = [site.guards, *[site.arguments] * by_arguments]
        lasting: set[Holder] = set()
        # A call of a method that leads straight to its code in the standard library has no cache between.
        if not (inner and site.method == inner.co_name and is_standard(inner.co_filename)):
            deciding.append(site.callee)
            named = self._reach.codebase.meaning(piece.module, site.name) if site.name else frozenset()
            lasting = self._reach.lasting(named) | self._units(one for one in named if one.is_import)
        lasting.update(*(self._state_behind(piece, origins) for origins in deciding))
        if lasting:
            holders |= lasting | {piece}
        return any(origins.has_parameters for origins in deciding)

    def _state_behind(self, piece: Piece, origins: Origins) -> set[Holder]:
        if origins.has_memory:
            return {piece} | self.state([piece])
        meaning = self._reach.codebase.meaning
        return self.state(named for chain in origins.chains for named in meaning(piece.module, chain))

    def _units(self, pieces: Iterable[Piece]) -> set[Holder]:
        """The libraries that some pieces import."""
        units = (unit for piece in pieces for unit in tuple(self.imports.get(piece, ())))
        return {unit for unit in units if unit[-1] not in "*?" and self._files.relative(unit) is None}

    def _is_project(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        return file in self._libraries.sources and self._files.relative(file) is not None

    def _piece(self, frame: FrameType) -> Piece | None:
        (line, column), _ = _position(frame)
        path = self._files.relative(frame.f_code.co_filename)
        return self._reach.codebase.module(path).piece_at(line, column) if path else None

    def _spot(self, frame: FrameType) -> _Spot | None:
        if (key := (frame.f_code.co_filename, frame.f_code, frame.f_lasti)) not in self._spots:
            piece = self._piece(frame)
            self._spots[key] = _Spot(piece, site_at(piece.node, _position(frame))) if piece else None
        return self._spots[key]


def frame_of(thread: threading.Thread) -> FrameType | None:
    """Where another thread stands."""
    with _looking:
        # On Python 3.11, a collection inside _current_frames can deadlock with a thread that starts or ends.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return sys._current_frames().get(thread.ident or 0)
        finally:
            if collecting:
                gc.enable()


def asker(frame: FrameType | None) -> FrameType | None:
    """The nearest frame that is not Python's, and does not merely pass on what its own caller wants."""
    for caller in _stack(frame):
        file = caller.f_code.co_filename
        if file == _EVENT_LOOP:
            break
        if not (is_standard(file) or file.startswith((*_TRANSPARENT, "<"))):
            return caller
    return None


def is_incidental(frame: FrameType | None) -> bool:
    """Whether it is proveout that asks, and not the user's code or a library."""
    return (found := asker(frame)) is not None and found.f_code.co_filename.startswith(OURS)


def _is_being_imported(frame: FrameType) -> bool:
    """Whether it runs a module's top level for an import. `runpy.run_path` runs one anew for each caller."""
    code, names = frame.f_code, frame.f_globals
    return (
        code.co_name == "<module>"
        and names.get("__file__") == code.co_filename
        and bool(names.get("__spec__"))
    )


def _statement(pieces: list[Piece], for_cases: bool) -> Piece:
    arguments = (piece for piece in pieces if piece not in piece.module.statements)
    # A generator of cases runs only when the declaration lists it.
    return next(arguments, pieces[-1].arguments[0] if for_cases and pieces[-1].arguments else pieces[-1])


def _position(frame: FrameType) -> Span:
    positions = frame.f_code.co_positions()
    line, last, column, end = next(itertools.islice(positions, frame.f_lasti // 2, None))
    line = line or frame.f_lineno or 0
    return (line, column or 0), (last or line, end or 0)


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
