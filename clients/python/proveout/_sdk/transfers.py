"""Copies files into and out of a sandbox, a piece at a time. Nothing that the sandbox says is trusted."""

import asyncio
import contextlib
import errno
import hashlib
import io
import itertools
import os
import posixpath
import stat
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from proveout._sdk.errors import AttemptError
from proveout._sdk.runtime import Caller, Runtime
from proveout_common.text.i18n import N_
from proveout_protos.guest_pb2 import (
    ENTRY_KIND_DIRECTORY,
    ENTRY_KIND_FILE,
    ENTRY_KIND_SYMLINK,
    Entry,
    FileContent,
    FileRange,
    ListFiles,
    ReadFiles,
    WriteFiles,
)
from proveout_protos.worker_pb2 import WorkerMessage

HostPath = str | os.PathLike[str]

_LARGEST_WRITE = 4 * 1024 * 1024
# Leaves room for the path and the checksum.
_PIECE = _LARGEST_WRITE - 64 * 1024

_LARGEST_READ = 4 * 1024 * 1024
_FILES_PER_READ = 500
# What read() holds in memory. download() has no such limit.
_LARGEST_IN_MEMORY = 1024 * 1024 * 1024

_AS_FOLDER = os.O_RDONLY | os.O_DIRECTORY


def host_file(runtime: Runtime, given: HostPath) -> Path:
    """Finds a project file to upload. It counts as read by the attempt, so that a change to it ends reuse."""
    if not os.fspath(given):
        raise ValueError(N_('A path cannot be empty. The project\'s root is ".".'))
    path = runtime.root / given
    runtime.count_upload(path)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, "No such file, from the project's root", os.fspath(given))
    return path


async def write(caller: Caller, path: bytes, content: bytes) -> None:
    if len(content) <= _PIECE:
        entry = Entry(
            path=path, kind=ENTRY_KIND_FILE, data=content, sha256=hashlib.sha256(content).hexdigest()
        )
        await caller.request(WorkerMessage(write_files=WriteFiles(entries=[entry])))
    else:
        await _send(caller, _pieces(io.BytesIO(content), path, None))


async def upload(
    caller: Caller, path: Path, to: str, leave_out: Callable[[Path], bool] | None = None
) -> None:
    target = os.fsencode(to)
    if path.is_dir():
        await _send(caller, _tree(os.fsencode(path), target, caller.runtime.root, leave_out))
        return
    inside = posixpath.join(target, os.fsencode(path.name))
    if posixpath.basename(to) in ("", ".", ".."):
        target = inside
    try:
        await _send(caller, _file(os.fsencode(path), target))
    except IsADirectoryError:
        if target == inside:
            raise
        # Asking first would follow a symlink that the agent left at the target.
        await _send(caller, _file(os.fsencode(path), inside))


async def _send(caller: Caller, entries: Iterable[Entry]) -> None:
    messages = _messages(entries)
    while (message := await asyncio.to_thread(next, messages, None)) is not None:
        await caller.request(message)


def _messages(entries: Iterable[Entry]) -> Iterator[WorkerMessage]:
    message, size = WorkerMessage(), 0
    for entry in entries:
        more = entry.ByteSize() + 8
        if size + more > _LARGEST_WRITE:
            yield message
            message, size = WorkerMessage(), 0
        message.write_files.entries.append(entry)
        size += more
    if size:
        yield message


def _tree(
    folder: bytes, target: bytes, root: Path, leave_out: Callable[[Path], bool] | None
) -> Iterator[Entry]:
    if posixpath.basename(target.rstrip(b"/")) not in (b"", b".", b".."):
        yield Entry(path=target.rstrip(b"/"), kind=ENTRY_KIND_DIRECTORY)
    # A folder that its owner cannot write to gets that mode last, once it has been filled.
    locked = []
    pending = [(folder, target)]
    while pending:
        folder, target = pending.pop()
        with os.scandir(folder) as listing:
            children = sorted(listing, key=lambda child: child.name)
        for child in children:
            # The project's own holds the keys that the gateway keeps out of the sandbox.
            if child.name == b".env" and child.is_file() and root.samefile(os.fsdecode(folder)):
                continue
            if leave_out and leave_out(Path(os.fsdecode(child.path))):
                continue
            path = posixpath.join(target, child.name)
            if child.is_symlink():
                yield Entry(path=path, kind=ENTRY_KIND_SYMLINK, data=os.readlink(child.path))
            elif child.is_file():
                yield from _file(child.path, path)
            elif child.is_dir() and child.name not in (b".proveout", b"__pycache__"):
                mode = stat.S_IMODE(child.stat().st_mode)
                yield Entry(path=path, kind=ENTRY_KIND_DIRECTORY, mode=mode | 0o700)
                if mode | 0o700 != mode:
                    locked.append(Entry(path=path, kind=ENTRY_KIND_DIRECTORY, mode=mode))
                pending.append((child.path, path))
    yield from reversed(locked)


def _file(path: bytes, target: bytes) -> Iterator[Entry]:
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "Only files, folders and symlinks can be uploaded", os.fsdecode(path))
    with open(path, "rb") as file:
        yield from _pieces(file, target, stat.S_IMODE(mode))


def _pieces(file: BinaryIO, target: bytes, mode: int | None) -> Iterator[Entry]:
    digest, offset = hashlib.sha256(), 0
    while True:
        data = file.read(_PIECE)
        digest.update(data)
        more = len(data) == _PIECE
        yield Entry(
            path=target,
            kind=ENTRY_KIND_FILE,
            mode=mode,
            data=data,
            offset=offset,
            more=more,
            sha256="" if more else digest.hexdigest(),
        )
        if not more:
            return
        offset += len(data)


class Target:
    """The host folder that a download fills. No symlink below it is ever followed.

    Paths are relative to it, and must hold no "..". What is at one is replaced.
    """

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
        """Opens a file to write, which takes its place only once it is whole."""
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


async def read(caller: Caller, path: bytes) -> bytes:
    pieces, size = [], 0
    async for piece in _read_pieces(caller, path):
        pieces.append(piece)
        size += len(piece)
        if size > _LARGEST_IN_MEMORY:
            raise OSError(
                errno.EFBIG, "A file over 1 GiB is not read into memory; download it", os.fsdecode(path)
            )
    return b"".join(pieces)


async def download(caller: Caller, path: bytes, to: str) -> None:
    destination = os.path.join(os.fsencode(caller.runtime.root), os.fsencode(to))
    target = None
    async for entries in _listing(caller, path):
        if target is None:
            top, *entries = entries
            if top.kind != ENTRY_KIND_DIRECTORY:
                await _download_file(caller, path, top, destination)
                return
            target = Target(destination)
            await asyncio.to_thread(target.make)
        await _download_entries(caller, path, entries, target)
    if target is None:
        raise FileNotFoundError(errno.ENOENT, "No such file in the sandbox", os.fsdecode(path))


async def _download_file(caller: Caller, path: bytes, entry: Entry, destination: bytes) -> None:
    if entry.kind != ENTRY_KIND_FILE:
        raise OSError(errno.EINVAL, "Only files and folders can be downloaded", os.fsdecode(path))
    if destination.endswith(b"/") or os.path.isdir(destination):
        destination = os.path.join(destination, posixpath.basename(path))
    folder, name = os.path.split(destination)
    target = Target(folder)
    await asyncio.to_thread(target.make)
    await _copy(caller, path, target, name, entry)


async def _download_entries(caller: Caller, top: bytes, entries: Sequence[Entry], target: Target) -> None:
    for entry in entries:
        if b"\0" in entry.path or any(part in (b"", b".", b"..") for part in entry.path.split(b"/")):
            message = N_("The sandbox listed {path}, which lies outside what was asked for.")
            raise AttemptError("unsafe-download", message.format(path=repr(os.fsdecode(entry.path))))
    layout = []
    for entry in entries:
        if entry.kind == ENTRY_KIND_DIRECTORY or (entry.kind == ENTRY_KIND_SYMLINK and stays_inside(entry)):
            layout.append(entry)
        elif entry.kind != ENTRY_KIND_FILE:
            caller.runtime.log(
                f"download left out {os.fsdecode(entry.path)!r}: a special file or an outward link."
            )
    await asyncio.to_thread(target.lay_out, layout)
    for batch in _batches(entry for entry in entries if entry.kind == ENTRY_KIND_FILE):
        whole = {}
        if batch[0].size < _LARGEST_READ:
            # One byte more than its size shows that the file ends there.
            ranges = [FileRange(path=posixpath.join(top, file.path), length=file.size + 1) for file in batch]
            contents = zip(batch, await _read_ranges(caller, ranges), strict=True)
            whole = {file.path: (file, content.data) for file, content in contents if content.end}
            await asyncio.to_thread(target.write_files, whole.values())
        for file in batch:
            if file.path not in whole:
                await _copy(caller, posixpath.join(top, file.path), target, file.path, file)


def _batches(files: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Groups as many small files as one read takes. A large one is alone."""
    batch: list[Entry] = []
    size = 0
    for file in files:
        if batch and (size + file.size >= _LARGEST_READ or len(batch) == _FILES_PER_READ):
            yield batch
            batch, size = [], 0
        batch.append(file)
        size += file.size + 1
    if batch:
        yield batch


async def _copy(caller: Caller, path: bytes, target: Target, name: bytes, entry: Entry) -> None:
    with target.new_file(name, entry) as file:
        async for piece in _read_pieces(caller, path):
            await asyncio.to_thread(file.write, piece)


async def _listing(caller: Caller, path: bytes) -> AsyncIterator[Sequence[Entry]]:
    seen, more = 0, True
    while more:
        request = ListFiles(path=path, recursive=True, skip=seen)
        page = (await caller.request(WorkerMessage(list_files=request))).file_listing
        if not page.entries:
            return
        seen, more = seen + len(page.entries), page.more
        yield page.entries


async def _read_ranges(caller: Caller, ranges: list[FileRange]) -> Sequence[FileContent]:
    message = WorkerMessage(read_files=ReadFiles(ranges=ranges))
    return (await caller.request(message)).file_contents.contents


async def _read_pieces(caller: Caller, path: bytes) -> AsyncIterator[bytes]:
    digest, offset = hashlib.sha256(), 0
    while True:
        (content,) = await _read_ranges(caller, [FileRange(path=path, offset=offset, length=_LARGEST_READ)])
        data = content.data
        if offset or not content.end:
            await asyncio.to_thread(digest.update, data)
        if offset and content.sha256 and content.sha256 != digest.hexdigest():
            raise OSError(errno.EIO, "The file changed while it was being read", os.fsdecode(path))
        yield data
        if content.end or not data:
            return
        offset += len(data)


def stays_inside(link: Entry) -> bool:
    """Whether a symlink leads to somewhere in the tree that lists it.

    A ".." after a name is refused: that name may be a symlink too, whose parent is then another folder.
    """
    parts = [part for part in link.data.split(b"/") if part not in (b"", b".")]
    climbs = len(list(itertools.takewhile(b"..".__eq__, parts)))
    is_relative = link.data != b"" and not link.data.startswith(b"/") and b"\0" not in link.data
    return is_relative and climbs <= link.path.count(b"/") and b".." not in parts[climbs:]


def _mode(entry: Entry, default: int) -> int:
    """The mode to give a downloaded entry, never with setuid or setgid."""
    return entry.mode & 0o777 if entry.HasField("mode") else default
