"""A folder of pages, which may hold its owner's files too.

Each file that is written starts with a comment that gives its name. Only a regular file that starts with
its own name is ever replaced or removed, so a renamed copy of a page is as safe as any other file.
"""

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import _

_SUBFOLDERS = ("assets", "attempts", "compare", "evals", "history", "runs")
# `git apply` skips whatever comes before a patch's first header.
_COMMENTS = {
    ".html": "<!-- {} -->",
    ".svg": "<!-- {} -->",
    ".css": "/* {} */",
    ".js": "/* {} */",
    ".patch": "# {}",
}


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.written: set[str] = set()

    def refuse_if_taken(self, name: str) -> None:
        path = self._path / name
        with self._faults():
            if path.parent != self._path and _is_no_folder(path.parent):
                raise _in_the_way(path.parent)
            if os.path.lexists(path) and not self._is_ours(name):
                raise _in_the_way(path)

    def write(self, name: str, content: bytes) -> None:
        """All at once, so that neither a browser nor a later call finds half a file."""
        self.refuse_if_taken(name)
        path = self._path / name
        partial = path.with_name(f".{path.name}.{secrets.token_hex(8)}")
        with self._faults():
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("xb") as file:
                    file.writelines((_mark(name), content))
                partial.replace(path)
            except BaseException:
                partial.unlink(missing_ok=True)
                raise
        self.written.add(name)

    def remove_stale(self) -> int:
        """Removes the files that were written before and not again, and says how many."""
        with self._faults():
            stale = [name for name in self._names() if name not in self.written and self._is_ours(name)]
            for name in stale:
                (self._path / name).unlink(missing_ok=True)
        return len(stale)

    def _names(self) -> Iterator[str]:
        for folder in _SUBFOLDERS:
            if (self._path / folder).is_dir() and not (self._path / folder).is_symlink():
                yield from (f"{folder}/{name}" for name in os.listdir(self._path / folder))

    def _is_ours(self, name: str) -> bool:
        path = self._path / name
        try:
            if path.suffix not in _COMMENTS or not stat.S_ISREG(path.lstat().st_mode):
                return False
            with path.open("rb") as file:
                # A checkout may have changed the line's ending.
                return file.readline(1000).rstrip() == _mark(name).rstrip()
        except OSError:
            return False

    @contextlib.contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = _("Pages cannot be written to {folder}: {reason}. Pass another folder to --out.")
            message = message.format(folder=self._path, reason=error.strerror)
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise Fault("disk-full", message, status=grpc.StatusCode.UNAVAILABLE) from error
            raise Fault("folder-unwritable", message) from error


def _mark(name: str) -> bytes:
    return os.fsencode(_COMMENTS[Path(name).suffix].format(f"Written by proveout view as {name}") + "\n")


def _is_no_folder(path: Path) -> bool:
    return os.path.lexists(path) and not stat.S_ISDIR(path.lstat().st_mode)


def _in_the_way(path: Path) -> Fault:
    message = _(
        "{path} is in the way. proveout did not write it, and has left it as it is. "
        "Move it, or pass another folder to --out."
    )
    return Fault("file-in-the-way", message.format(path=path))
