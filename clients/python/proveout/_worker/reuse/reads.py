"""Records what each attempt depends on beyond its fingerprint, so that a change to it ends reuse.

A read is a file, a variable, a program, a module or a package. It counts for the attempt that made it. Unless
the stack shows that nothing could spare a later attempt the same read, it is also held by the code that
could, and counts for every attempt that can reach that code.
"""

import contextvars
import os
import re
import threading
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from proveout._worker.patches import audit
from proveout._worker.patches.asserts import compile_with_marks
from proveout._worker.patches.audit import Access
from proveout._worker.patches.imports import follow_imports
from proveout._worker.patches.subprocesses import child_log
from proveout._worker.reuse.callers import EVERYONE, Callers, Holder, Stacks, asker, frame_of, is_incidental
from proveout._worker.reuse.fingerprints import Footprint
from proveout._worker.reuse.inputs import ProjectFiles, Variables, is_dotenv
from proveout._worker.reuse.libraries import NOT_LIBRARIES, Libraries
from proveout._worker.reuse.modules import Module, Piece
from proveout._worker.reuse.programs import LISTING, OTHER_CODE, Programs, presumed_keys
from proveout._worker.reuse.reach import Codebase, Reach, shared_objects
from proveout_common.results.reads import read_key, read_name, split_key
from proveout_protos.model_pb2 import AgentUse

# A file's key is its place, alone for its content, or with an ending such as these.
_EXISTS = " (exists)"
# As version 0.1.0 stored a module that was found at run time.
_FIRST_VERSIONS_MODULE = ".py (code)"
_ENDINGS = {Access.LIST: LISTING, Access.TEST: _EXISTS}

# The digest of a file that was read in two versions. It matches none.
_UNSETTLED = "changed during the run"
# Past this many files in one holder, their folders stand for them. Else n attempts would store n² digests.
_MOST_HELD = 256
_MOST_NAMED = 64

_current: contextvars.ContextVar["AttemptReads | None"] = contextvars.ContextVar("reads", default=None)


@dataclass
class _Pairing:
    """What all attempts of one experiment on one eval function have in common."""

    footprints: tuple[Footprint, ...]
    inherited: dict[str, str] = field(default_factory=dict)
    version: object = None
    # The same for the experiment alone.
    agents: "_Pairing | None" = None
    shared: list[str] | None = None
    # An `inherited`, and the same as a message.
    use: tuple[dict[str, str], AgentUse] | None = None


@dataclass
class _Dependents:
    """Those for whom a read counts."""

    holders: set[Holder]
    attempt: "AttemptReads | None" = None
    in_turn: bool = False
    # The statement whose part of a fingerprint it is, if it is a file of the project's.
    importing: Piece | None = None
    # Whether it is an installed library that started the subprocess.
    by_library: bool = False


class AttemptReads:
    """What one attempt has read and written, and what of that the runner has been told."""

    def __init__(self, tracker: "ReadTracker", pairing: _Pairing) -> None:
        self._tracker = tracker
        self._pairing = pairing
        self._read: dict[str, str] = {}
        self._written: set[str] = set()
        self._uploads: list[str] = []
        self._reported: dict[str, str] = {}
        # While a function agent takes a turn, whatever is read or written is put down to it too.
        self.in_turn = False
        self._agent_read: set[str] = set()
        self._agent_wrote: set[str] = set()

    def note(self, path: Path) -> None:
        """Counts a file or a tree that proveout reads for the attempt."""
        files = self._tracker.files
        if files.counts(full := os.path.abspath(path)):
            self._uploads.append(place := files.place(full))
            if self.in_turn:
                self._agent_read.add(place)

    @property
    def agent_has_unread_uploads(self) -> bool:
        """Whether the agent has uploaded anything, in which case `agent_use` may take a while."""
        return bool(self._uploads) and not self._agent_read.isdisjoint(self._uploads)

    def agent_use(self) -> AgentUse:
        """What the function agent has read and written so far, apart from the eval."""
        agents = self._pairing.agents
        inherited = self._tracker._inherited(agents) if agents else {}
        if not (inherited or self._agent_read or self._agent_wrote):
            return AgentUse()
        reads = self._inputs(inherited, self._agent_read.copy())
        if agents and reads is inherited and not self._agent_wrote:
            # Most turns use nothing of their own, and share one message.
            if agents.use is None or agents.use[0] is not reads:
                agents.use = reads, AgentUse(reads=_on_the_wire(reads))
            return agents.use[1]
        return AgentUse(
            reads=_on_the_wire(reads),
            writes=map(_wire_key, sorted(self._agent_wrote)[:_MOST_NAMED]),
        )

    def shared_state(self) -> list[str]:
        """The objects that the eval and the agent share, and the files that the eval wrote for it to read."""
        pairing = self._pairing
        if pairing.shared is None:
            sides = [footprint.pieces for footprint in pairing.footprints]
            with self._tracker._lock, audit.muted:
                pairing.shared = shared_objects(self._tracker.codebase, *sides) if len(sides) == 2 else []
        if not self._written:
            return pairing.shared
        by_eval = self._written - self._agent_wrote
        handed = sorted(_wire_key(key) for key in self._agent_read.copy() if _is_within(key, by_eval))
        return pairing.shared + handed[:_MOST_NAMED]

    def drain(self, *, with_uploads: bool = True) -> dict[str, str]:
        """The reads that are new since the last call. An empty digest takes back a file since written."""
        inherited = self._tracker._inherited(self._pairing)
        if not (inherited or self._read or self._uploads):
            return {}
        reads = self._inputs(inherited, [*self._read.copy(), *(self._uploads if with_uploads else ())])
        reported, self._reported = self._reported, reads
        if reads == reported:
            return {}
        if not reported:
            return _on_the_wire(reads)
        news = {key: digest for key, digest in reads.items() if reported.get(key) != digest}
        return _on_the_wire(news | dict.fromkeys(reported.keys() - reads.keys(), ""))

    def _inputs(self, inherited: dict[str, str], own: Collection[str]) -> dict[str, str]:
        """The digests of all that it has read and not written. The result is not to be changed."""
        tracker = self._tracker
        if not (own or self._written or tracker._outputs or tracker._updatable or tracker._ensured):
            return inherited
        reads = dict(inherited)
        with audit.muted:
            for key in own:
                if key not in self._read and not _is_within(key, self._written):
                    self._read[key] = tracker._digest(key)
                _merge(reads, key, self._read.get(key, ""))
            for key in reads.keys() & tracker._updatable.copy().keys() - tracker._outputs:
                if tracker._digest(key) != reads[key] or tracker._log_stamp(key) != tracker._updatable[key]:
                    tracker._outputs.add(key)
        return {
            key: digest
            for key, digest in reads.items()
            if not (_is_within(key, self._written) or tracker._is_output(key)) and not _is_implied(key, reads)
        }


class ReadTracker(audit.Listener):
    """Hears from the patches of all that the process uses, and works out for which attempts it counts."""

    def __init__(self, root: Path) -> None:
        self.files = ProjectFiles(root)
        self.codebase = Codebase(self.files)
        self.reach = Reach(self.codebase)
        self.experiments: dict[str, Footprint] = {}
        self.functions: dict[str, Footprint] = {}
        self._variables = Variables(self.files)
        self._libraries = Libraries(self.files)
        self._programs = Programs(self.files, self._libraries, os.environ.get("PATH", os.defpath))
        self._stacks = Stacks(self.reach, self._libraries)
        self._lock = threading.RLock()
        self._read_on_import: dict[Piece, dict[str, str]] = defaultdict(dict)
        self._held: dict[Holder, dict[str, str]] = defaultdict(dict)
        # Places that this process has made or changed for itself, so that they are nobody's input.
        self._outputs: set[str] = set()
        # Places that exist because it has written there, and the attempt that last wrote each file.
        self._ensured: set[str] = set()
        self._writers: dict[str, AttemptReads] = {}
        # What is an output if it turns out to have changed, and how its write-ahead log was at first.
        self._updatable: dict[str, object] = {}
        self._dotenv_keys: dict[str, list[str]] = {}
        self._imports_seen: set[tuple[object, ...]] = set()
        # Goes up whenever what attempts inherit may have changed.
        self._version = 0
        self._pairings: dict[tuple[str, str], _Pairing] = {}
        self._loading_thread: threading.Thread | None = None
        self._children = child_log()
        self._launches = {"0": _Dependents({EVERYONE})}
        self._has_children = False
        audit.listen(self)
        follow_imports(self._imported, NOT_LIBRARIES)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Puts what any thread reads meanwhile down to the statement that this thread is running."""
        self._loading_thread = threading.current_thread()
        try:
            yield
        finally:
            self._loading_thread = None
            self._libraries.settle()

    def begin(self, experiment: str, function: str) -> AttemptReads:
        """Starts an attempt in the current context, and so in the tasks and threads that copy it."""
        if (pairing := self._pairings.get((experiment, function))) is None:
            footprints = filter(None, (self.experiments.get(experiment), self.functions.get(function)))
            pairing = self._pairings[experiment, function] = _Pairing(tuple(footprints))
            if own := self.experiments.get(experiment):
                pairing.agents = _Pairing((own,))
        reads = AttemptReads(self, pairing)
        _current.set(reads)
        return reads

    def digests(self, keys: Iterable[str]) -> dict[str, str]:
        """The present digest for each key that `drain` gave, in this process or an earlier one."""
        with audit.muted:
            return {key: self._digest(_own_key(key)) for key in keys}

    def possible(self, experiment: str, function: str) -> dict[str, str]:
        """What an attempt may depend on, as far as is known before it runs. With no function: its agent."""
        footprints = tuple(filter(None, (self.experiments.get(experiment), self.functions.get(function))))
        reads = self._inherited(_Pairing(footprints))
        with self._lock, audit.muted:
            pieces = set().union(*(footprint.pieces for footprint in footprints))
            keys = presumed_keys(pieces, self._programs, self._variables)
            return {_wire_key(key): self._digest(key) for key in keys.union(reads)}

    def file_parts(self, piece: Piece) -> Mapping[str, str]:
        reads = self._read_on_import.get(piece, {})
        return {_wire_key(key): digest for key, digest in reads.items() if not self._is_output(key)}

    def program_parts(self, argv: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
        """The parts of a fingerprint for a program of this machine that runs in a local sandbox."""
        with audit.muted:
            keys = sorted(self._programs.keys_in_sandbox(argv, env))
            return {_wire_key(read_name(key)): self._digest(key) for key in keys}

    # What the hooks report.

    def accessed(self, access: Access, subject: str, frame: FrameType | None) -> None:
        if subject.startswith("/") and not self._counts(subject):
            return
        # What proveout writes during an attempt, such as a download, is the attempt's own.
        if is_incidental(frame) and not (access in (Access.WRITE, Access.CREATE) and _current.get()):
            return
        if access is Access.TEST and subject.endswith(".py") and not self._stacks.is_users(asker(frame)):
            return  # A library looks for a module, which counts if it is imported.
        with self._lock:
            dependents = self._dependents(self._stacks.callers(frame))
            by_library = access is Access.VARIABLE and not self._stacks.is_lookup_by_user(frame)
            self._record(access, subject, dependents, by_library=by_library)

    def started(self, argv: list[str], folder: str, env: Mapping[Any, Any], frame: FrameType | None) -> None:
        if is_incidental(frame):
            return
        with self._lock:
            dependents = self._dependents(self._stacks.callers(frame))
            dependents.importing, dependents.by_library = None, not self._stacks.is_users(asker(frame))
            if (launch := str(env.get(audit.LOG_VARIABLE, ":0")).rpartition(":")[2]) != "0":
                self._launches[launch] = dependents
            self._expect_children()
            self._record_command(argv, folder, os.fsdecode(env.get("PATH", "")), dependents)

    def loads(self, name: str, path: str, frame: FrameType | None) -> CodeType | None:
        """Compiles plain source itself. A .pyc goes by size and whole seconds, and so can hide an edit."""
        if name == "multiprocessing.process":
            self._expect_children()
        is_own = self.files.relative(path) is not None
        if not (is_own or self._libraries.is_source(path)):
            return None
        self._libraries.add_source(name, path)
        self._link(asker(frame), name, [path])
        source = self.files.source(path)
        if is_own or b"assert" in source:
            return compile_with_marks(source, path)
        return compile(source, path, "exec", dont_inherit=True)

    def _imported(self, frame: FrameType, name: str, taken: Sequence[str]) -> None:
        importer = asker(frame) or frame
        code = importer.f_code
        seen = (code.co_filename, code.co_firstlineno, importer.f_lasti, name)
        if seen not in self._imports_seen:
            self._imports_seen.add(seen)
            with audit.muted:
                self._link(asker(frame), name, list(self._libraries.units(name, taken)))

    def _link(self, frame: FrameType | None, name: str, units: Sequence[str]) -> None:
        for importer in self._stacks.importers(frame, name):
            self._stacks.imports.setdefault(importer, set()).update(units)
            self._version += 1

    def _expect_children(self) -> None:
        self._has_children = True
        self._children.reach_all()

    def _hear_children(self) -> None:
        for launch, event, *details in self._children.news():
            dependents = self._launches.get(launch, self._launches["0"])
            if event == "started":
                self._record_command(details[0], details[1], "", dependents)
            elif event == "loads":
                for key in self._libraries.keys_of_module(*details):
                    self._count(key, dependents)
            elif not details[1].startswith("/") or self._counts(details[1]):
                self._record(Access[details[0]], details[1], dependents, by_library=True)

    # For whom it counts.

    def _counts(self, path: str) -> bool:
        files = self.files
        return bool(files.relative(path)) or (
            files.counts(path) and not self._libraries.packages.installed(path)
        )

    def _dependents(self, stack: Callers) -> _Dependents:
        loading, attempt = self._loading_thread, _current.get()
        if stack.in_library_import:
            return _Dependents(stack.holders)
        if stack.importing is None and loading and loading.ident != threading.get_ident():
            stack.importing = self._stacks.callers(frame_of(loading)).importing
        if stack.importing:
            return _Dependents(stack.holders | {stack.importing}, importing=stack.importing)
        if attempt is None:
            # An experiment's hook reads for all its attempts, and a thread for any that can reach its code.
            return _Dependents(stack.holders.union(stack.pieces) or {EVERYONE})
        if not stack.is_whole:
            # The code that waits for this thread or task is not on the stack, and may keep the result.
            footprints = attempt._pairing.footprints
            near = [one for one in footprints if stack.pieces and stack.pieces[-1] in one.pieces]
            for footprint in near or (footprints if attempt.in_turn else footprints[-1:]):
                stack.holders |= self._stacks.state(footprint.pieces)
        return _Dependents(stack.holders, attempt, attempt.in_turn)

    def _record(self, access: Access, subject: str, dependents: _Dependents, *, by_library: bool) -> None:
        if access is Access.VARIABLE:
            if self._variables.counts(subject, by_library=by_library):
                self._count(read_key("variable", subject), dependents)
        elif access is Access.ALL_VARIABLES:
            self._record_dotenv(".env", dependents)
        elif access is Access.PROGRAM:
            self._count(read_key("program", subject), dependents)
        elif access is Access.UNSEEN:
            self._count(read_key("code", subject), dependents)
        elif access is Access.ENSURE:
            self._ensured.add(self.files.place(subject))
        elif access in (Access.WRITE, Access.CREATE):
            self._record_write(subject, dependents, is_new=access is Access.CREATE)
        else:
            self._record_read(access, subject, dependents)

    def _record_read(self, access: Access, path: str, dependents: _Dependents) -> None:
        place = self.files.place(path)
        if is_dotenv(os.path.basename(path)):
            self._record_dotenv(place, dependents)
        elif access is Access.LIST or not os.path.isdir(path) or (
            access is Access.TEST and not self.files.is_wide(path)
        ):  # fmt: skip
            if access is Access.UPDATE:
                self._may_change(place)
            self._count(place + _ENDINGS.get(access, ""), dependents)
            if (writer := self._writers.get(place)) and writer is not dependents.attempt:
                # A file can be a cache too.
                for key in writer._read.copy():
                    if not _is_within(key, writer._written):
                        self._count(key, dependents)

    def _record_dotenv(self, place: str, dependents: _Dependents) -> None:
        if place not in self._dotenv_keys:
            self._dotenv_keys[place] = self._variables.keys_of_file(place)
        for key in self._dotenv_keys[place]:
            self._count(key, dependents)

    def _record_command(
        self, argv: Sequence[str], folder: str, search_path: str, dependents: _Dependents
    ) -> None:
        self._record_dotenv(".env", dependents)
        keys, updatable = self._programs.keys(argv, folder, search_path, by_library=dependents.by_library)
        for key in updatable:
            self._may_change(key)
        for key in keys | updatable:
            if is_dotenv(os.path.basename(key)):
                self._record_dotenv(key, dependents)
            else:
                self._count(key, dependents)

    def _may_change(self, key: str) -> None:
        self._updatable.setdefault(key, self._log_stamp(key))

    def _log_stamp(self, place: str) -> object:
        """The state of a database's write-ahead log. SQLite may write there, and leave the file as it is."""
        try:
            status = os.stat(f"{self.files.absolute(place)}-wal")
        except OSError:
            return None
        return (status.st_size, status.st_mtime_ns) if status.st_size else None

    def _record_write(self, path: str, dependents: _Dependents, *, is_new: bool) -> None:
        place = above = self.files.place(path)
        if self.files.is_wide(path):
            return
        while above and above not in self._ensured:
            self._ensured.add(above)
            above = above.rpartition("/")[0]
        if (attempt := dependents.attempt) is None or (is_new and self.files.relative(path) is None):
            self._outputs.add(place)
        if attempt:
            self._writers[place] = attempt
            attempt._written.add(place)
            if dependents.in_turn:
                attempt._agent_wrote.add(place)

    def _count(self, key: str, dependents: _Dependents) -> None:
        holders, attempt = dependents.holders, dependents.attempt
        if attempt and dependents.in_turn:
            attempt._agent_read.add(key)
        if self._is_output(key) or (attempt and _is_within(key, attempt._written)):
            return
        digest = self._digest(key)
        # An attempt that waits for a file goes on from what it saw last.
        if attempt and (key not in attempt._read or key.endswith(_EXISTS)):
            attempt._read[key] = digest
        if dependents.importing and self._is_a_part(key):
            self._read_on_import[dependents.importing].setdefault(key, digest)
            holders = holders - {dependents.importing}
            self._version += 1
        for held in (self._held[holder] for holder in holders):
            if key in held or not _is_within(key, held):
                before = held.get(key)
                _merge(held, key, digest)
                self._version += held[key] != before
                if before is None and len(held) > _MOST_HELD:
                    self._coarsen(held)

    def _is_a_part(self, key: str) -> bool:
        """Whether a read can be in a fingerprint, which must be the same on every machine."""
        return not (key.startswith("(") or key.endswith(_EXISTS) or key in self._updatable) and bool(
            self.files.relative(self.files.absolute(key))
        )

    def _coarsen(self, held: dict[str, str]) -> None:
        """Puts a folder in the place of its files, starting with the one that stands for most."""
        by_folder: dict[str, list[str]] = defaultdict(list)
        for key in held:
            folder = "" if key.startswith("(") else _place_of(key)
            while folder := folder.rpartition("/")[0]:
                by_folder[folder].append(key)
        crowded = (folder for folder, keys in by_folder.items() if len(keys) > _MOST_HELD // 2)
        if folder := max(
            (f for f in crowded if not self.files.is_wide(self.files.absolute(f))), key=len, default=""
        ):
            for key in by_folder[folder]:
                del held[key]
            held[folder] = self._digest(folder)

    def _is_output(self, key: str) -> bool:
        if key.endswith(_EXISTS) and key.removesuffix(_EXISTS) in self._ensured:
            return True
        return key in self._outputs or _is_within(key, self._outputs)

    # What an attempt inherits.

    def _inherited(self, pairing: _Pairing) -> dict[str, str]:
        """What counts for an attempt although it read none of it itself."""
        if self._has_children:
            with self._lock, audit.muted:
                self._hear_children()
        if pairing.version == self._version:
            return pairing.inherited
        with self._lock, audit.muted:
            version = self._version
            reads: dict[str, str] = {}
            self._libraries.notice_new_modules()
            covered = set().union(*(footprint.modules for footprint in pairing.footprints))
            for holder in self._within_reach(pairing.footprints):
                for key, digest in self._held.get(holder, {}).items():
                    _merge(reads, key, digest)
                if isinstance(holder, Piece):
                    for key, digest in self.file_parts(holder).items():
                        if not any(f"file {key}" in footprint.parts for footprint in pairing.footprints):
                            _merge(reads, _own_key(key), digest)
                    if holder.module not in covered:
                        covered.add(holder.module)
                        holder = os.path.join(self.files.root, holder.module.path)
                if isinstance(holder, str):
                    reads |= {key: self._digest(key) for key in self._libraries.keys(holder)}
            reads = {key: digest for key, digest in reads.items() if not _is_implied(key, reads)}
            pairing.inherited, pairing.version = reads, version
            return reads

    def _within_reach(self, footprints: Sequence[Footprint]) -> set[Holder]:
        """Some footprints' code, and all that it has been seen to import, at any depth."""
        shown = {piece for footprint in footprints for piece in footprint.pieces}
        # An import in a module that counts whole may be there for its effect.
        shown.update(piece for footprint in footprints for piece in footprint.counted if piece.is_import)
        found: set[Holder] = {EVERYONE, *shown}
        for name in set().union(*(footprint.in_rows for footprint in footprints)):
            found.update(self._libraries.outside(name))
        declaring = {footprint.home for footprint in (*self.experiments.values(), *self.functions.values())}
        new = found.copy()
        while new:
            more: set[Holder] = set()
            # The project's modules that were imported in a way that the source does not show.
            hidden: set[Module] = set()
            for holder in new:
                for unit in tuple(self._stacks.imports.get(holder, ())):
                    if unit.endswith("*"):
                        more.update(self._libraries.under(unit))
                    elif (path := self.files.relative(unit)) is None:
                        more.add(unit)
                    elif (module := self.codebase.module(path)) not in declaring and not (
                        isinstance(holder, Piece) and module in self.reach.imports_of(holder)
                    ):
                        hidden.add(module)
            if hidden:
                more |= self.reach.whole(frozenset(hidden))
            new = more - found
            found |= new
        return found

    def _digest(self, key: str) -> str:
        kind, name, place = split_key(key)
        if kind == "code":
            # Nothing can tell whether what it read has changed, so it always has.
            return os.urandom(8).hex()
        if kind == "variable":
            return self._variables.digest(name)
        if kind == "package":
            return self._libraries.package_digest(name, place)
        if kind == "module":
            return self._libraries.module_digest(name, place)
        if kind == "program":
            return self._programs.digest(name, place)
        if place:
            return self._variables.file_digest(name, place.split()[1:])
        if key.endswith(LISTING):
            return self.files.listing_digest(_place_of(key))
        if key.endswith(_EXISTS):
            return self.files.existence(_place_of(key))
        if key.endswith(_FIRST_VERSIONS_MODULE):
            module = self.codebase.module(_place_of(key))
            return module.digest(module.pieces)
        if key.endswith(OTHER_CODE):
            return self.files.other_code_digest(_place_of(key))
        return self.files.digest(key)


def _merge(reads: dict[str, str], key: str, digest: str) -> None:
    reads[key] = digest if reads.get(key, digest) == digest else _UNSETTLED


def _is_implied(key: str, reads: Container[str]) -> bool:
    """Whether a key says only that a file exists, and that file's content counts already."""
    place = key.removesuffix(_EXISTS)
    return place != key and (place in reads or place + LISTING in reads)


def _place_of(key: str) -> str:
    """The place that a key is about. Empty for what is not in a known place."""
    if key.startswith("("):
        kind, name, place = split_key(key)
        return name if kind == "file" else place
    return key.removesuffix(LISTING).removesuffix(_EXISTS).removesuffix(OTHER_CODE)


def _is_within(key: str, places: Container[str]) -> bool:
    place = _place_of(key) if places else ""
    while place and place not in places:
        place = place.rpartition("/")[0]
    return bool(place)


def _on_the_wire(reads: dict[str, str]) -> dict[str, str]:
    if all(map(str.isascii, reads)):
        return reads
    return {_wire_key(key): digest for key, digest in reads.items()}


def _wire_key(key: str) -> str:
    """A key as UTF-8, which is all that a proto holds and a file's name need not be."""
    return key if key.isascii() else os.fsencode(key).decode("utf-8", "backslashreplace")


def _own_key(key: str) -> str:
    if "\\x" not in key:
        return key
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), key)
