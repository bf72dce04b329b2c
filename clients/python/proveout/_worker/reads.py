"""Records which project files each attempt depends on, so that a change to one ends its reuse.

A read counts for the attempt that made it. If the code on its stack can keep the content, in a cache or a
global, it also counts for every attempt that can reach that place, since those will not read the file again.
"""

import contextvars
import os
import re
import threading
import weakref
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

from proveout._worker import audit
from proveout._worker.audit import Access
from proveout._worker.callers import Callers, callers, is_incidental, is_library
from proveout._worker.fingerprint.codebase import Codebase
from proveout._worker.fingerprint.modules import Piece
from proveout._worker.fingerprint.parts import Footprint
from proveout._worker.fingerprint.reach import Reach
from proveout._worker.fingerprint.sharing import shared_objects
from proveout._worker.project_files import ProjectFiles
from proveout._worker.user_code import frame_of
from proveout_protos.model_pb2 import AgentUse

# A read's label is a path, alone for its content, or with one of these endings.
_LISTING = " (listing)"
_CODE = " (code)"

# The digest of a file that was read in two versions. It matches none.
_UNSETTLED = "changed during the run"
# Past this many files in one cache, their folders stand for them. Else n attempts would store n² digests.
_MOST_HELD = 64

_current: contextvars.ContextVar["AttemptReads | None"] = contextvars.ContextVar("reads", default=None)


@dataclass
class _Pairing:
    """What all attempts of one experiment on one eval function have in common."""

    footprints: tuple[Footprint, ...]
    inherited: dict[str, str] = field(default_factory=dict)
    version: int = -1
    # The same for the experiment alone.
    agents: "_Pairing | None" = None
    shared: list[str] | None = None

    def reaches(self, pieces: Iterable[Piece]) -> bool:
        return any(piece in footprint.pieces for piece in pieces for footprint in self.footprints)


class AttemptReads:
    def __init__(self, tracker: "ReadTracker", pairing: _Pairing) -> None:
        self._tracker = tracker
        self._pairing = pairing
        self._read: dict[str, str] = {}
        self._written: set[str] = set()
        self._updated: set[str] = set()
        self._uploads: list[str] = []
        self._reported: dict[str, str] = {}
        # While a function agent takes a turn, whatever is read or written is put down to it too.
        self.in_turn = False
        self._agent_read: set[str] = set()
        self._agent_wrote: set[str] = set()

    def note(self, path: Path) -> None:
        """Counts a file or a tree that proveout reads for the attempt."""
        if relative := self._tracker.files.relative(os.path.abspath(path)):
            self._uploads.append(relative)
            if self.in_turn:
                self._agent_read.add(relative)

    @property
    def agent_has_unread_uploads(self) -> bool:
        """If so, `agent_use` may take a while."""
        return bool(self._uploads) and not self._agent_read.isdisjoint(self._uploads)

    def agent_use(self) -> AgentUse:
        tracker, agents = self._tracker, self._pairing.agents
        reads = dict(tracker._inherited(agents)) if agents else {}
        for label in list(self._agent_read):
            if not _is_within(label, self._written):
                if label not in self._read:
                    self._read[label] = tracker.files.digest(label)
                _merge(reads, label, self._read[label])
        if not (reads or self._agent_wrote):
            return AgentUse()
        return AgentUse(
            reads={_wire_label(k): digest for k, digest in reads.items() if not _is_within(k, self._written)},
            writes=map(_wire_label, sorted(self._agent_wrote)[:_MOST_HELD]),
        )

    def shared_state(self) -> list[str]:
        """The objects that the eval and the agent share, and the files that the eval wrote for it to read."""
        pairing = self._pairing
        if pairing.shared is None:
            sides = [footprint.pieces for footprint in pairing.footprints]
            with self._tracker._lock:
                pairing.shared = shared_objects(self._tracker.codebase, *sides) if len(sides) == 2 else []
        if not self._written:
            return pairing.shared
        by_eval = self._written - self._agent_wrote
        handed = sorted(_wire_label(label) for label in list(self._agent_read) if _is_within(label, by_eval))
        return pairing.shared + handed[:_MOST_HELD]

    def drain(self) -> dict[str, str]:
        """What is new since the last call. An empty digest takes back a file that it has since written."""
        tracker = self._tracker
        inherited = tracker._inherited(self._pairing)
        if not (inherited or self._read or self._uploads):
            return {}
        while self._uploads:
            if (path := self._uploads.pop()) not in self._read:
                self._read[path] = tracker.files.digest(path)
        with tracker._lock:
            self._written.update(p for p in self._updated if tracker.files.digest(p) != self._read[p])
            reads = dict(inherited)
            for label, digest in list(self._read.items()):
                _merge(reads, label, digest)
            reads = {label: digest for label, digest in reads.items() if not _is_within(label, self._written)}
        news = {label: digest for label, digest in reads.items() if self._reported.get(label) != digest}
        news.update(dict.fromkeys(self._reported.keys() - reads.keys(), ""))
        self._reported = reads
        return {_wire_label(label): digest for label, digest in news.items()}


class ReadTracker:
    def __init__(self, root: Path) -> None:
        self.files = ProjectFiles(root)
        self.codebase = Codebase(self.files)
        self.reach = Reach(self.codebase)
        self.read_on_import: dict[Piece, dict[str, str]] = defaultdict(dict)
        self.experiments: dict[str, Footprint] = {}
        self.functions: dict[str, Footprint] = {}
        self._lock = threading.RLock()
        self._held: dict[Piece, dict[str, str]] = defaultdict(dict)
        self._written_on_import: set[str] = set()
        # Module names by path, and those that a library imported, for a reason that no code shows.
        self._imported: dict[str, str] = {}
        self._imported_by_libraries: set[str] = set()
        # Goes up whenever what attempts inherit may have changed.
        self._version = 0
        self._pairings: dict[tuple[str, str], _Pairing] = {}
        self._live: set[weakref.ref[AttemptReads]] = set()
        self._loading_thread: threading.Thread | None = None
        audit.listen(self)

    def close(self) -> None:
        audit.listen(None)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Meanwhile, what any thread reads is read for the statement that this thread is running."""
        self._loading_thread = threading.current_thread()
        try:
            yield
        finally:
            self._loading_thread = None

    def begin(self, experiment: str, function: str) -> AttemptReads:
        """Starts an attempt in the current context, and so in the tasks and threads that copy it."""
        if (pairing := self._pairings.get((experiment, function))) is None:
            footprints = filter(None, (self.experiments.get(experiment), self.functions.get(function)))
            pairing = self._pairings[experiment, function] = _Pairing(tuple(footprints))
            if own := self.experiments.get(experiment):
                pairing.agents = _Pairing((own,))
        reads = AttemptReads(self, pairing)
        self._live.add(weakref.ref(reads, self._live.discard))
        _current.set(reads)
        return reads

    def digests(self, labels: Iterable[str]) -> dict[str, str]:
        """The present digest for each label that `drain` gave, in this process or an earlier one."""
        return {label: self._digest(_own_label(label)) for label in labels}

    def file_parts(self, piece: Piece) -> Mapping[str, str]:
        reads = self.read_on_import.get(piece, {})
        return {_wire_label(k): v for k, v in reads.items() if not _is_within(k, self._written_on_import)}

    def imported(self, name: str, path: str, frame: FrameType) -> None:
        with self._lock:
            self._imported[path] = name
            if is_library(frame, self.codebase):
                self._imported_by_libraries.add(path)
            self._version += 1

    def accessed(self, access: Access, path: str, frame: FrameType) -> None:
        full = self.files.absolute(path)
        if access is Access.MENTION and not os.path.isfile(full):
            return
        if access is Access.READ and os.path.isdir(full):
            return
        # What proveout writes during an attempt, such as a download, is the attempt's own.
        if is_incidental(frame, path) and not (access is Access.WRITE and _current.get()):
            return
        with self._lock:
            stack = callers(frame, self.codebase, self._imported)
            loading = self._loading_thread
            if stack.importing is None and loading and loading.ident != threading.get_ident():
                stack.importing = callers(frame_of(loading), self.codebase, self._imported).importing
            if access is Access.WRITE:
                self._record_write(path, stack)
            else:
                self._record_read(access, path + _LISTING if access is Access.LIST else path, stack)

    def _record_write(self, path: str, stack: Callers) -> None:
        if stack.importing:
            self._written_on_import.add(path)
        for attempt in self._attempts_behind(stack):
            attempt._written.add(path)
            if attempt.in_turn:
                attempt._agent_wrote.add(path)

    def _record_read(self, access: Access, label: str, stack: Callers) -> None:
        holders = {holder for piece in stack.pieces for holder in self.reach.holders(piece)}
        if stack.is_cached:
            holders.update(stack.pieces)
        if stack.importing:
            self.read_on_import[stack.importing].setdefault(label, self._digest(label))
            # The statement's own value is covered. A cache on the way may serve other code too.
            self._hold(holders - {stack.importing}, label)
            self._version += 1
            return
        behind = self._attempts_behind(stack)
        for attempt in behind:
            if attempt.in_turn:
                attempt._agent_read.add(label)
        attempts = [attempt for attempt in behind if not _is_within(label, attempt._written)]
        for attempt in attempts:
            if label not in attempt._read:
                attempt._read[label] = self._digest(label)
            if access is Access.UPDATE:
                attempt._updated.add(label)
            if not stack.is_whole:
                # The code that waits for this thread or task is not on the stack, and may keep the result.
                holders.update(*(self.reach.holders_in(part.pieces) for part in attempt._pairing.footprints))
        if _current.get() is None and (stack.is_whole or not attempts):
            # An experiment's hook reads for all of its attempts.
            holders.update(stack.pieces)
        elif not attempts:
            return
        self._hold(holders, label)

    def _attempts_behind(self, stack: Callers) -> list[AttemptReads]:
        if attempt := _current.get():
            return [attempt]
        # A thread that did not copy its context may work for any attempt that can reach its code.
        live = filter(None, [reference() for reference in list(self._live)])
        return [attempt for attempt in live if not stack.pieces or attempt._pairing.reaches(stack.pieces)]

    def _hold(self, holders: Iterable[Piece], label: str) -> None:
        for held in (self._held[holder] for holder in holders):
            if label not in held and _is_within(label, held.keys()):
                continue
            before = held.get(label)
            _merge(held, label, self._digest(label))
            self._version += held[label] != before
            if len(held) > _MOST_HELD:
                folders = {os.path.dirname(each) or each for each in held}
                for each in [each for each in held if each not in folders]:
                    del held[each]
                held.update({folder: self._digest(folder) for folder in folders - held.keys()})

    def _inherited(self, pairing: _Pairing) -> dict[str, str]:
        """What counts for an attempt although it read none of it itself."""
        if pairing.version == self._version:
            return pairing.inherited
        with self._lock:
            reads: dict[str, str] = {}
            pieces = set().union(*(footprint.pieces for footprint in pairing.footprints))
            covered = set().union(*(footprint.modules for footprint in pairing.footprints))
            pieces |= (found := self._found_at_run_time(pieces))
            for module in {piece.module for piece in found} - covered:
                reads[module.path + _CODE] = self._digest(module.path + _CODE)
            for piece in pieces:
                for label, digest in self._held.get(piece, {}).items():
                    _merge(reads, label, digest)
                for label, digest in self.file_parts(piece).items():
                    if not any(f"file {label}" in footprint.parts for footprint in pairing.footprints):
                        _merge(reads, _own_label(label), digest)
            pairing.inherited, pairing.version = reads, self._version
            return reads

    def _found_at_run_time(self, pieces: set[Piece]) -> set[Piece]:
        """The code of each imported module that these may have imported in a way that their source hides."""
        found: set[Piece] = set()
        declaring = {footprint.home for footprint in (*self.experiments.values(), *self.functions.values())}
        while True:
            prefixes = tuple(
                {prefix for piece in pieces | found for prefix in self.reach.hidden_imports(piece)}
            )
            paths = {path for path, name in self._imported.items() if f"{name}.".startswith(prefixes)}
            modules = set(map(self.codebase.module, paths | self._imported_by_libraries)) - declaring
            more = set().union(*(self.reach.affecting(module, module.statements) for module in modules))
            if more <= found:
                return found
            found |= more

    def _digest(self, label: str) -> str:
        if label.endswith(_LISTING):
            return self.files.listing_digest(label.removesuffix(_LISTING))
        if label.endswith(_CODE):
            module = self.codebase.module(label.removesuffix(_CODE))
            return module.digest(module.pieces)
        return self.files.digest(label)


def _merge(reads: dict[str, str], label: str, digest: str) -> None:
    reads[label] = digest if reads.get(label, digest) == digest else _UNSETTLED


def _is_within(label: str, paths: Container[str]) -> bool:
    path = label.removesuffix(_LISTING)
    while path and path not in paths:
        path = path.rpartition("/")[0]
    return bool(path)


def _wire_label(label: str) -> str:
    """A proto holds only UTF-8, and a file's name need not be."""
    return label if label.isascii() else os.fsencode(label).decode("utf-8", "backslashreplace")


def _own_label(label: str) -> str:
    if "\\x" not in label:
        return label
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), label)
