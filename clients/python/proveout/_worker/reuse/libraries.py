"""The keys and digests of the modules and installed packages that code imports.

A unit is what an import reaches. A module that is plain source, in the project or beside it, is a unit by
itself, named by its absolute path. All that is installed under one top-level name is the unit of that name.
"""

import ast
import base64
import csv
import functools
import hashlib
import os
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType

from proveout._worker.patches.audit import is_installed, is_standard
from proveout._worker.reuse.inputs import MISSING, OURS, ProjectFiles
from proveout._worker.reuse.syntax import canonical
from proveout_common.results.reads import read_key

NOT_LIBRARIES = sys.stdlib_module_names | {"__main__", *(folder.split("/")[-2] for folder in OURS)}

_REQUIREMENT = re.compile(r"([\w.-]+)\s*(?:\[([^\]]*)\])?")
_EXTRA = re.compile(r"""extra\s*==\s*["']([^"']+)""")


class Package:
    """A distribution, as its .dist-info or .egg-info describes it."""

    def __init__(self, folder: str, entry: str) -> None:
        self.folder = folder
        self.name = normal_name(re.split(r"-\d|\.(?:dist|egg)-info", entry)[0])
        self._info = os.path.join(folder, entry)

    @functools.cached_property
    def digest(self) -> str:
        """Its version. A hash follows if its files need not be those that this version was released with."""
        version = next(self._fields("Version"), "unknown")
        rows = [
            row
            for row in csv.reader(self._record.splitlines())
            if len(row) == 3 and row[1] and not row[0].startswith("../") and "-info/" not in row[0]
        ]
        marks = sorted(self._edits(rows))
        if self._read("direct_url.json"):
            # A script, or a pointer to an editable package, holds a path of this machine.
            marks += sorted(f"{row[0]} {row[1]}" for row in rows if not _holds_a_path(row[0]))
        return f"{version}+{hashlib.sha256(ascii(marks).encode()).hexdigest()[:12]}" if marks else version

    @functools.cached_property
    def tops(self) -> set[str]:
        """The first parts of its modules' names."""
        if self._record:
            return {line.partition("/")[0].partition(".")[0] for line in self._record.splitlines()}
        return set(self._read("top_level.txt").split()) or {self.name.replace("-", "_")}

    def installed(self, path: str) -> bool:
        """Whether it put this file there, so that its digest stands for the file."""
        return f"\n{path[len(self.folder) + 1 :]}," in self._record

    def may_own(self, path: str) -> bool:
        """Whether a file may be its, going by name as it has no record. An editable egg-info owns nothing."""
        return not self._record and (self._info.endswith(".dist-info") or is_installed(path))

    def requirements(self, extras: Iterable[str]) -> Iterator[tuple[str, frozenset[str]]]:
        """The names of the packages that it needs, each with its extras."""
        for line in self._fields("Requires-Dist"):
            needed_for = set(map(normal_name, _EXTRA.findall(line)))
            if (found := _REQUIREMENT.match(line)) and (not needed_for or needed_for.intersection(extras)):
                yield (
                    normal_name(found[1]),
                    frozenset(map(normal_name, re.findall(r"[\w.-]+", found[2] or ""))),
                )

    @functools.cached_property
    def _record(self) -> str:
        return (text := self._read("RECORD")) and f"\n{text}"

    def _edits(self, rows: Iterable[list[str]]) -> Iterator[str]:
        """The files that were changed where they are installed."""
        installed_at = os.stat(f"{self._info}/RECORD").st_mtime_ns if self._record else 0
        for name, recorded, size in rows:
            try:
                status = os.stat(path := f"{self.folder}/{name}")
                if status.st_mtime_ns > installed_at or str(status.st_size) != size:
                    with open(path, "rb") as file:
                        digest = hashlib.file_digest(file, recorded.partition("=")[0]).digest()
                    if (now := base64.urlsafe_b64encode(digest).decode().rstrip("=")) not in recorded:
                        yield f"{name} {now}"
            except (OSError, ValueError):
                continue  # Images are often stripped of tests and documents.

    def _fields(self, name: str) -> Iterator[str]:
        head = (self._read("METADATA") or self._read("PKG-INFO") or self._read("")).partition("\n\n")[0]
        return (value.strip() for value in re.findall(rf"^{name}:(.*)", head, re.MULTILINE))

    def _read(self, name: str) -> str:
        try:
            with open(os.path.join(self._info, name).rstrip("/"), encoding="utf-8", errors="replace") as file:
                return file.read()
        except OSError:
            return ""


class Packages:
    def __init__(self) -> None:
        self._by_folder: dict[str, dict[str, Package]] = {}
        self._by_top: dict[tuple[str, str], list[Package]] = {}

    def named(self, name: str, folders: Iterable[str]) -> Package | None:
        return next(filter(None, (self._in(folder).get(name) for folder in folders)), None)

    def owner(self, path: str) -> Package | None:
        """The package that installed a file, or else one with no record that has the name of its module."""
        folder, top = os.path.split(path)
        while top:
            if self._in(folder):
                near = self._with_top(folder, top.partition(".")[0])
                if found := [p for p in near if p.installed(path)] or [p for p in near if p.may_own(path)]:
                    return found[0]
            folder, top = os.path.split(folder)
        return None

    def installed(self, path: str) -> bool:
        return (package := self.owner(path)) is not None and package.installed(path)

    def _with_top(self, folder: str, top: str) -> list[Package]:
        if (folder, top) not in self._by_top:
            self._by_top[folder, top] = [one for one in self._in(folder).values() if top in one.tops]
        return self._by_top[folder, top]

    def _in(self, folder: str) -> dict[str, Package]:
        if folder not in self._by_folder:
            try:
                entries = sorted(
                    name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info"))
                )
            except OSError:
                entries = []
            self._by_folder[folder] = {one.name: one for one in (Package(folder, name) for name in entries)}
        return self._by_folder[folder]


def normal_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _holds_a_path(name: str) -> bool:
    return name.startswith(("bin/", "__editable__")) or name.endswith(".pth")


class Libraries:
    def __init__(self, files: ProjectFiles) -> None:
        self.packages = Packages()
        # The name of each module that is a unit by itself, by its path.
        self.sources: dict[str, str] = {}
        self._files = files
        self._search_path: list[str] = sys.path
        self._by_top: dict[str, list[str]] = defaultdict(list)
        self._under: dict[str, list[str]] = defaultdict(list)
        self._sorted: set[str] = set()
        self._keys: dict[str, set[str]] = defaultdict(set)
        self._source_digests: dict[str, str] = {}

    def settle(self) -> None:
        """From now on, looks for modules where the next worker will, once it has loaded the project."""
        self._search_path = [os.path.abspath(entry) for entry in sys.path]

    def add_source(self, name: str, path: str) -> None:
        self.sources[path] = name
        while self._files.relative(path) is None and (name := name.rpartition(".")[0]):
            self._under[f"{name}.*"].append(path)

    def is_source(self, path: str) -> bool:
        """Whether a module outside the project counts by its code, and not by a version."""
        return self._files.counts(path) and not self.packages.installed(path)

    def units(self, name: str, taken: Sequence[str]) -> Iterator[str]:
        """What an import has reached. `NAME.*` is each module under a package that it was handed whole."""
        parts = name.split(".")
        for depth in range(1, len(parts) + 1):
            step = ".".join(parts[:depth])
            if step not in sys.modules:
                # Whether an installed package has a module goes with its version.
                parent = _file_of(step.rpartition(".")[0])
                if not parent or parent in self.sources:
                    yield f"{step}?"
                return
            if file := _file_of(step):
                yield file if file in self.sources else parts[0]
        if not taken or "*" in taken:
            yield f"{name}.*"
        for each in taken:
            if f"{name}.{each}" in sys.modules:
                yield from self.units(f"{name}.{each}", ())

    def outside(self, name: str) -> list[str]:
        """The units of a loaded module, unless it is the project's, Python's or proveout's."""
        if name not in sys.modules or name.partition(".")[0] in NOT_LIBRARIES:
            return []
        return [unit for unit in self.units(name, ()) if self._files.relative(unit) is None]

    def unit_of(self, frame: FrameType) -> str | None:
        file = frame.f_code.co_filename
        if file in self.sources:
            return file
        name = frame.f_globals.get("__name__")
        return name.partition(".")[0] if isinstance(name, str) and not file.startswith("<") else None

    def under(self, unit: str) -> list[str]:
        """The modules beside the project that `NAME.*` stands for."""
        return list(self._under.get(unit, ()))

    def keys(self, unit: str) -> set[str]:
        """The keys of all of a unit that has been loaded so far."""
        if unit.endswith("?"):
            return {read_key("module", unit[:-1])}
        if unit in self.sources and not self._keys[unit]:
            self._keys[unit].update(self.keys_of_module(self.sources[unit], unit))
        for name in self._by_top.pop(unit, ()):
            if (file := _file_of(name)) and file not in self.sources and not is_standard(file):
                self._keys[unit].update(self.keys_of_module(name, os.path.abspath(file)))
        return self._keys[unit]

    def notice_new_modules(self) -> None:
        for name in sys.modules.copy().keys() - self._sorted:
            self._sorted.add(name)
            self._by_top[name.partition(".")[0]].append(name)

    def keys_of_module(self, name: str, path: str) -> Iterator[str]:
        """A module's keys. They say where to look only if an import of the name would not lead there."""
        if path.startswith(OURS):
            return
        if package := self.packages.owner(path):
            yield self.key_of_package(package)
            if package.installed(path) or is_installed(path):
                return
        found = self.find(name)
        is_there = found is not None and found.origin and os.path.abspath(found.origin) == path
        yield read_key("module", name, "" if is_there else self._files.place(path))

    def key_of_package(self, package: Package) -> str:
        is_there = self.packages.named(package.name, self._search_path) is package
        return read_key("package", package.name, "" if is_there else self._files.place(package.folder))

    def package_digest(self, name: str, place: str) -> str:
        package = self.packages.named(name, [self._files.absolute(place)] if place else self._search_path)
        return package.digest if package else MISSING

    def module_digest(self, name: str, place: str) -> str:
        if place:
            return self._code_digest(self._files.absolute(place))
        if (found := self.find(name)) is None:
            return MISSING
        return self._code_digest(os.path.abspath(found.origin)) if found.origin else "namespace"

    def find(self, name: str, first: Sequence[str] = ()) -> ModuleSpec | None:
        """Where an import would find a module, without running it or its packages."""
        found: ModuleSpec | None = None
        parts = name.split(".")
        for depth, part in enumerate(parts):
            within = list(found.submodule_search_locations or ()) if found else [*first, *self._search_path]
            # By its last name alone, since a namespace package would look for its parent in sys.modules.
            found = PathFinder.find_spec(part, within) or _find_editable(".".join(parts[: depth + 1]))
            if found is None:
                return None
            if found.submodule_search_locations is not None:
                places = found.submodule_search_locations
                found.submodule_search_locations = list(getattr(places, "_path", places))
        return found

    def _code_digest(self, path: str) -> str:
        if path not in self._source_digests:
            try:
                with warnings.catch_warnings(action="ignore"):
                    text = canonical(ast.parse(self._files.source(path)))
                digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
            except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
                # It is compiled, broken or gone, or else in an archive.
                file = path
                while not os.path.exists(file):
                    file = os.path.dirname(file)
                digest = self._files.digest(file) if os.path.isfile(file) else MISSING
            self._source_digests[path] = digest[:16]
        return self._source_digests[path]


def _find_editable(name: str) -> ModuleSpec | None:
    """Finds a module of an editable install that is a finder, and no folder on sys.path."""
    for finder in sys.meta_path:
        home = getattr(finder, "__module__", "")
        if "editable" in home and (found := finder.find_spec(name, None)):
            return found
    return None


def _file_of(name: str) -> str:
    try:
        # A lazy module would load itself if it were asked.
        file = object.__getattribute__(sys.modules.get(name), "__dict__").get("__file__")
    except AttributeError:
        return ""
    return os.path.abspath(file) if isinstance(file, str) else ""
