"""The host folder that a download fills. No symlink below it is ever followed."""

import contextlib
import itertools
import os
import stat
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from proveout_protos.guest_pb2 import ENTRY_KIND_DIRECTORY, Entry

_AS_FOLDER = os.O_RDONLY | os.O_DIRECTORY


def stays_inside(link: Entry) -> bool:
    """Whether a symlink leads to somewhere in the tree that lists it.

    A ".." after a name is refused: that name may be a symlink too, whose parent is then another folder.
    """
    parts = [part for part in link.data.split(b"/") if part not in (b"", b".")]
    climbs = len(list(itertools.takewhile(b"..".__eq__, parts)))
    is_relative = link.data != b"" and not link.data.startswith(b"/") and b"\0" not in link.data
    return is_relative and climbs <= link.path.count(b"/") and b".." not in parts[climbs:]


class Target:
    """Paths are relative to it, and must hold no "..". What is at one is replaced."""

    def __init__(self, folder: bytes) -> None:
        self._folder = folder

    def make(self) -> None:
        os.makedirs(self._folder, exist_ok=True)

    def lay_out(self, entries: Iterable[Entry]) -> None:
        """Makes folders and symlinks."""
        for entry in entries:
            if entry.kind == ENTRY_KIND_DIRECTORY:
                with self._opened(entry.path.split(b"/")) as folder:
                    # Its owner must be able to fill it, and to delete it later.
                    os.fchmod(folder, _mode(entry, 0o755) | 0o700)
            else:
                *parents, name = entry.path.split(b"/")
                with self._opened(parents) as folder:
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(name, dir_fd=folder)
                    os.symlink(entry.data, name, dir_fd=folder)

    def write_files(self, files: Iterable[tuple[Entry, bytes]]) -> None:
        for entry, content in files:
            with self.new_file(entry.path, entry) as file:
                file.write(content)

    @contextlib.contextmanager
    def new_file(self, path: bytes, entry: Entry) -> Iterator[BinaryIO]:
        """It takes its place only once it is whole."""
        *parents, name = path.split(b"/")
        temporary = f".proveout-{os.urandom(8).hex()}"
        with self._opened(parents) as folder:
            descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            try:
                with open(descriptor, "wb") as file:
                    yield file
                    os.fchmod(descriptor, _mode(entry, 0o644))
                os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                os.unlink(temporary, dir_fd=folder)
                raise

    @contextlib.contextmanager
    def _opened(self, names: list[bytes]) -> Iterator[int]:
        folder = os.open(self._folder, _AS_FOLDER)
        try:
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                        os.unlink(name, dir_fd=folder)
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
                parent, folder = folder, os.open(name, _AS_FOLDER | os.O_NOFOLLOW, dir_fd=folder)
                os.close(parent)
            yield folder
        finally:
            os.close(folder)


def _mode(entry: Entry, default: int) -> int:
    """Never setuid or setgid."""
    return entry.mode & 0o777 if entry.HasField("mode") else default
