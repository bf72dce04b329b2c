"""Carries the file changes that a ledger recorded to another sandbox: a verifier's, or a replay's."""

import posixpath
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_, sentences
from proveout_common.text.templates import with_template
from proveout_protos.guest_pb2 import (
    ENTRY_KIND_DIRECTORY,
    ENTRY_KIND_FILE,
    ENTRY_KIND_SYMLINK,
    Entry,
    WriteFiles,
)
from proveout_protos.model_pb2 import CHANGE_KIND_DELETED, CHANGE_KIND_MODIFIED, Diff, FileChange, TurnChanges
from proveout_protos.worker_pb2 import FillVerifier
from proveout_runner.broker.sandbox import Sandbox
from proveout_runner.checks.paths import is_at, may_lie_in

# What tools make by themselves, and no test can need the agent's version of.
_DISPOSABLE = re.compile(
    r"__pycache__|\.(git|hg|svn|gradle|hypothesis|ipynb_checkpoints|npm|turbo|((mypy|pytest|ruff)_|parcel-)?cache)"
)
# From here on, the ledger's list of what it left out may have had no room for another path.
_FULL_LIST = 256 * 1024 - 4096

_LARGEST_WRITE = 4 * 1024 * 1024
# Leaves room for the path and the checksum.
_PIECE = _LARGEST_WRITE - 64 * 1024


class Selection(NamedTuple):
    """The agent's changes, split by whether a verifier gets them."""

    taken: list[FileChange]
    left: list[FileChange]
    # Symlinks by which a hidden file, such as the expected output, would pass for the agent's work.
    stray_links: list[FileChange]


def select(diff: Diff, blobs: Mapping[str, bytes], wanted: FillVerifier, workdir: str) -> Selection:
    """Picks the changes that a verifier asked for. Raises a Fault if the record may lack some of them."""
    _require_whole(diff, wanted)
    selection = Selection([], [], [])
    for file in diff.files:
        if not _is_wanted(file.path, wanted):
            selection.left.append(file)
        elif stat.S_ISLNK(file.mode) and not _stays_in(file, blobs.get(file.sha256, b""), wanted, workdir):
            selection.stray_links.append(file)
        else:
            selection.taken.append(file)
    return selection


async def apply_changes(sandbox: Sandbox, files: Iterable[FileChange], blobs: Mapping[str, bytes]) -> None:
    """Makes these changes in a sandbox. `blobs` has the content by digest. No symlink is followed, and an
    unsound record writes nothing. A folder goes with its last file, as in git."""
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
    """Makes one turn's changes in a sandbox: to files, their times, and empty folders."""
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


def _is_wanted(path: str, wanted: FillVerifier) -> bool:
    return any(is_at(path, one) for one in wanted.paths) and not _is_excluded(path, wanted)


def _is_excluded(path: str, wanted: FillVerifier) -> bool:
    return any(is_at(path, one) for one in wanted.exclude)


def _stays_in(link: FileChange, content: bytes, wanted: FillVerifier, workdir: str) -> bool:
    """Whether a symlink leads to a path that the verifier gets from the agent anyway."""
    target = content.decode("utf-8", "backslashreplace")
    # After a name, which may be a link too, the text does not say where ".." leads.
    if target.split("/").count("..") != posixpath.normpath(target).split("/").count(".."):
        return False
    path = posixpath.relpath(posixpath.join(workdir, posixpath.dirname(link.path), target), workdir)
    holds_excluded = any(path == "." or one.startswith(path + "/") for one in wanted.exclude)
    return path.partition("/")[0] != ".." and _is_wanted(path, wanted) and not holds_excluded


def _require_whole(diff: Diff, wanted: FillVerifier) -> None:
    """Refuses an incomplete record: a verifier without all the work would fail an agent that did it."""
    if diff.unavailable:
        message = N_("The verifier cannot get the agent's changes, since their record is not whole.")
        raise Fault(
            "verifier-incomplete", sentences(message, with_template(diff.unavailable, diff.templates))
        )
    if sum(len(path.encode()) for path in diff.left_out) > _FULL_LIST:
        message = N_(
            "The ledger left out more paths than it can list, so the verifier may lack some of the agent's "
            "changes. Under [ledger] in proveout.toml, exclude folders instead of their files."
        )
        raise Fault("verifier-incomplete", message)
    for path in diff.left_out:
        if any(_needs(one, path) for one in wanted.paths) and not _is_excluded(path, wanted):
            message = N_(
                "The verifier cannot get {path}, which the ledger leaves out. "
                "Name it in exclude=, or change what is left out under [ledger] in proveout.toml."
            )
            raise Fault("verifier-incomplete", message.format(path=path))


def _needs(pattern: str, left_out: str) -> bool:
    """Whether a path that the ledger left out may hold something that the pattern asks for."""
    if may_lie_in(left_out, pattern):
        return True
    if _DISPOSABLE.fullmatch(posixpath.basename(left_out)):
        return False
    if "*" in pattern and "/" not in pattern:
        return True
    # What follows "**" can be in any folder below what precedes it.
    return is_at(left_out, pattern.partition("**")[0].rstrip("/") or ".")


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
    """Refuses a path that could lead elsewhere: the record comes from a sandbox that the agent controlled."""
    path = _path(file)
    is_normal = b"\0" not in path and not {b"", b".", b".."} & set(path.split(b"/"))
    if not is_normal or path.decode("utf-8", "backslashreplace") != file.path:
        message = N_("The ledger names {path}, which is no plain path within the work directory.")
        raise Fault("unsafe-change", message.format(path=repr(file.path[:200])))


def _path(file: FileChange) -> bytes:
    return file.raw_path or file.path.encode()
