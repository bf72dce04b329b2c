"""Which files are the project's own, their source as first read, and their digests."""

import hashlib
import os
import sys
import time
from pathlib import Path

import proveout_core

MISSING = "missing"

_FOREIGN_FOLDERS = frozenset({".git", ".proveout", "__pycache__", "site-packages", "dist-packages"})
# A file that was changed this recently may be changed again with no sign in its times.
_SETTLED_NS = 2_000_000_000


class ProjectFiles:
    def __init__(self, root: Path) -> None:
        self.root = os.path.realpath(root)
        self._prefixes = tuple({os.path.join(self.root, ""), os.path.join(os.path.abspath(root), "")})
        self._is_own: dict[str, bool] = {"": True}
        self._sources: dict[str, bytes] = {}
        self._digests: dict[str, tuple[tuple[int, ...], str]] = {}

    def relative(self, path: str) -> str | None:
        """From an absolute, normal path. The root is ".". None for what is not the project's own."""
        for prefix in self._prefixes:
            if path.startswith(prefix):
                relative = path[len(prefix) :]
                folder, _, name = relative.rpartition("/")
                is_secret = name == ".env" or name.startswith(".env.")
                return (
                    relative
                    if not is_secret and name not in _FOREIGN_FOLDERS and self._owns(folder)
                    else None
                )
        return "." if path + "/" in self._prefixes else None

    def absolute(self, relative: str) -> str:
        return os.path.join(self.root, relative)

    def source(self, relative: str) -> bytes:
        """Read once, so that the code that runs is the code that was fingerprinted."""
        if relative not in self._sources:
            with open(self.absolute(relative), "rb") as file:
                self._sources.setdefault(relative, file.read())
        return self._sources[relative]

    def digest(self, relative: str) -> str:
        """Of a file, or of a whole tree."""
        path = self.absolute(relative)
        try:
            status = os.stat(path)
            if os.path.isdir(path):
                return proveout_core.digest_paths([os.path.realpath(path)])[0]
            if not os.path.isfile(path):
                return "special"
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if (known := self._digests.get(relative)) and known[0] == stamp:
                return known[1]
            digest = proveout_core.digest_paths([os.path.realpath(path)])[0]
        except (OSError, ValueError):
            return MISSING
        if time.time_ns() - status.st_ctime_ns > _SETTLED_NS:
            self._digests[relative] = (stamp, digest)
        return digest

    def listing_digest(self, relative: str) -> str:
        try:
            names = os.listdir(self.absolute(relative))
        except (OSError, ValueError):
            return MISSING
        own = (name for name in names if self.relative(os.path.normpath(self.absolute(f"{relative}/{name}"))))
        return hashlib.sha256(b"\0".join(sorted(map(os.fsencode, own)))).hexdigest()

    def _owns(self, folder: str) -> bool:
        if folder not in self._is_own:
            parent, _, name = folder.rpartition("/")
            path = self.absolute(folder)
            self._is_own[folder] = (
                name not in _FOREIGN_FOLDERS
                and self._owns(parent)
                and path not in (sys.prefix, sys.base_prefix, _OUR_PACKAGE)
                and not any(os.path.exists(f"{path}/{sign}") for sign in ("pyvenv.cfg", "conda-meta"))
            )
        return self._is_own[folder]


_OUR_PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
