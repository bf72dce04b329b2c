"""Which installed package a file belongs to, and the digest of each package."""

import base64
import csv
import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator

from proveout._worker.audit import is_installed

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
        """With no record, it is known by its name. An editable package's egg-info stands for nothing."""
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
