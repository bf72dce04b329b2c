"""Makes the file changes that a ledger recorded again, in another sandbox."""

import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.guest_pb2 import (
    ENTRY_KIND_DIRECTORY,
    ENTRY_KIND_FILE,
    ENTRY_KIND_SYMLINK,
    Entry,
    WriteFiles,
)
from proveout_protos.model_pb2 import CHANGE_KIND_DELETED, CHANGE_KIND_MODIFIED, FileChange, TurnChanges
from proveout_runner.attempt.sandbox import Sandbox

_LARGEST_WRITE = 4 * 1024 * 1024
# Leaves room for the path and the checksum.
_PIECE = _LARGEST_WRITE - 64 * 1024


async def apply_changes(sandbox: Sandbox, files: Iterable[FileChange], blobs: Mapping[str, bytes]) -> None:
    """`blobs` has the content by digest. No symlink is followed, and an unsound record writes nothing.

    A folder goes with its last file, as in git.
    """
    files = list(files)
    for file in files:
        _need_plain(file)
        if file.change != CHANGE_KIND_DELETED and file.sha256 not in blobs:
            message = N_("The content that the agent gave {path} was not recorded.")
            raise Fault("content-missing", message.format(path=file.path))
    batch, size = WriteFiles(), 0
    for entry in _entries(files, blobs):
        more = entry.ByteSize() + 8
        if size + more > _LARGEST_WRITE:
            await sandbox.write(batch)
            batch, size = WriteFiles(), 0
        batch.entries.append(entry)
        size += more
    if size:
        await sandbox.write(batch)


async def apply_turn(sandbox: Sandbox, changes: TurnChanges, blobs: Mapping[str, bytes]) -> None:
    """Its files and their times, and what it did to empty folders."""
    removed, left_empty = changes.folders.removed, changes.folders.left_empty
    for path in (*removed, *left_empty, *(time.path for time in changes.times)):
        _need_plain(FileChange(path=path))
    if removed:
        await sandbox.write(WriteFiles(entries=[Entry(path=path.encode(), remove=True) for path in removed]))
    await apply_changes(sandbox, changes.files, blobs)
    if left_empty:
        folders = [Entry(path=path.encode(), kind=ENTRY_KIND_DIRECTORY) for path in left_empty]
        await sandbox.write(WriteFiles(entries=folders))
    if changes.times:
        await sandbox.write(WriteFiles(times=changes.times))


def _entries(files: Sequence[FileChange], blobs: Mapping[str, bytes]) -> Iterator[Entry]:
    # Where a file was added there may have been a folder, which no write replaces.
    for file in files:
        if file.change != CHANGE_KIND_MODIFIED:
            yield Entry(path=_path(file), remove=True)
    for file in files:
        if stat.S_ISLNK(file.mode):
            yield Entry(path=_path(file), kind=ENTRY_KIND_SYMLINK, data=blobs[file.sha256])
        elif file.change != CHANGE_KIND_DELETED:
            yield from _pieces(file, blobs[file.sha256])


def _pieces(file: FileChange, content: bytes) -> Iterator[Entry]:
    for offset in range(0, len(content) or 1, _PIECE):
        more = offset + _PIECE < len(content)
        yield Entry(
            path=_path(file),
            kind=ENTRY_KIND_FILE,
            mode=stat.S_IMODE(file.mode),
            data=content[offset : offset + _PIECE],
            offset=offset,
            more=more,
            sha256="" if more else file.sha256,
        )


def _need_plain(file: FileChange) -> None:
    """The record comes from a sandbox that the agent had the run of."""
    path = _path(file)
    is_normal = b"\0" not in path and not {b"", b".", b".."} & set(path.split(b"/"))
    if not is_normal or path.decode("utf-8", "backslashreplace") != file.path:
        message = N_("The ledger names {path}, which is no plain path within the work directory.")
        raise Fault("unsafe-change", message.format(path=repr(file.path[:200])))


def _path(file: FileChange) -> bytes:
    return file.raw_path or file.path.encode()
