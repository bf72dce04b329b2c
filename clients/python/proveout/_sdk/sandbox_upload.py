"""Copies files into a sandbox, a piece at a time."""

import asyncio
import errno
import hashlib
import io
import os
import posixpath
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from proveout._sdk.sandbox import HostPath
from proveout._sdk.sandbox_caller import Caller
from proveout_protos.guest_pb2 import (
    ENTRY_KIND_DIRECTORY,
    ENTRY_KIND_FILE,
    ENTRY_KIND_SYMLINK,
    Entry,
    WriteFiles,
)
from proveout_protos.worker_pb2 import WorkerMessage

if TYPE_CHECKING:
    from proveout._worker.attempt import LiveAttempt

_LARGEST_WRITE = 4 * 1024 * 1024
# Leaves room for the path and the checksum.
_PIECE = _LARGEST_WRITE - 64 * 1024


def host_file(attempt: "LiveAttempt", given: HostPath) -> Path:
    """Where it is. It counts as read by the attempt, so that a change to it ends reuse."""
    if not os.fspath(given):
        raise ValueError('A path cannot be empty. The project\'s root is ".".')
    path = attempt.user_code.root / given
    attempt.reads.note(path)
    attempt.has_uploads = True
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
        await _send(caller, _tree(os.fsencode(path), target, caller.attempt.user_code.root, leave_out))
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
