"""Copies files out of a sandbox, a piece at a time. Nothing that the sandbox says is trusted."""

import asyncio
import errno
import hashlib
import os
import posixpath
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence

from proveout._sdk.errors import AttemptError
from proveout._sdk.sandbox_caller import Caller
from proveout._sdk.sandbox_target import Target, stays_inside
from proveout_protos.guest_pb2 import (
    ENTRY_KIND_DIRECTORY,
    ENTRY_KIND_FILE,
    ENTRY_KIND_SYMLINK,
    Entry,
    FileContent,
    FileRange,
    ListFiles,
    ReadFiles,
)
from proveout_protos.worker_pb2 import WorkerMessage

_LARGEST_READ = 4 * 1024 * 1024
_FILES_PER_READ = 500
# What read() holds in memory. download() has no such limit.
_LARGEST_IN_MEMORY = 1024 * 1024 * 1024


async def read(caller: Caller, path: bytes) -> bytes:
    pieces, size = [], 0
    async for piece in _Remote(caller).pieces(path):
        pieces.append(piece)
        size += len(piece)
        if size > _LARGEST_IN_MEMORY:
            raise OSError(
                errno.EFBIG, "A file over 1 GiB is not read into memory; download it", os.fsdecode(path)
            )
    return b"".join(pieces)


async def download(caller: Caller, path: bytes, to: str) -> None:
    remote = _Remote(caller)
    destination = os.path.join(os.fsencode(caller.attempt.user_code.root), os.fsencode(to))
    target = None
    async for entries in remote.listing(path):
        if target is None:
            top, *entries = entries
            if top.kind != ENTRY_KIND_DIRECTORY:
                await _download_file(remote, path, top, destination)
                return
            target = Target(destination)
            await asyncio.to_thread(target.make)
        await _download_entries(remote, path, entries, target)
    if target is None:
        raise FileNotFoundError(errno.ENOENT, "No such file in the sandbox", os.fsdecode(path))


async def _download_file(remote: "_Remote", path: bytes, entry: Entry, destination: bytes) -> None:
    if entry.kind != ENTRY_KIND_FILE:
        raise OSError(errno.EINVAL, "Only files and folders can be downloaded", os.fsdecode(path))
    if destination.endswith(b"/") or os.path.isdir(destination):
        destination = os.path.join(destination, posixpath.basename(path))
    folder, name = os.path.split(destination)
    target = Target(folder)
    await asyncio.to_thread(target.make)
    await _copy(remote, path, target, name, entry)


async def _download_entries(remote: "_Remote", top: bytes, entries: Sequence[Entry], target: Target) -> None:
    for entry in entries:
        if b"\0" in entry.path or any(part in (b"", b".", b"..") for part in entry.path.split(b"/")):
            raise AttemptError(
                "unsafe-download",
                f"The sandbox listed {os.fsdecode(entry.path)!r}, which lies outside what was asked for.",
            )
    layout = []
    for entry in entries:
        if entry.kind == ENTRY_KIND_DIRECTORY or (entry.kind == ENTRY_KIND_SYMLINK and stays_inside(entry)):
            layout.append(entry)
        elif entry.kind != ENTRY_KIND_FILE:
            remote.caller.attempt.log.add(
                f"download left out {os.fsdecode(entry.path)!r}: a special file or an outward link."
            )
    await asyncio.to_thread(target.lay_out, layout)
    for batch in _batches(entry for entry in entries if entry.kind == ENTRY_KIND_FILE):
        whole = {}
        if batch[0].size < _LARGEST_READ:
            # One byte more than its size shows that the file ends there.
            ranges = [FileRange(path=posixpath.join(top, file.path), length=file.size + 1) for file in batch]
            contents = zip(batch, await remote.read(ranges), strict=True)
            whole = {file.path: (file, content.data) for file, content in contents if content.end}
            await asyncio.to_thread(target.write_files, whole.values())
        for file in batch:
            if file.path not in whole:
                await _copy(remote, posixpath.join(top, file.path), target, file.path, file)


def _batches(files: Iterable[Entry]) -> Iterator[list[Entry]]:
    """As many small files as one read takes. A large one is alone."""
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


async def _copy(remote: "_Remote", path: bytes, target: Target, name: bytes, entry: Entry) -> None:
    with target.new_file(name, entry) as file:
        async for piece in remote.pieces(path):
            await asyncio.to_thread(file.write, piece)


class _Remote:
    """The sandbox's files, as one line of the user's code asks for them."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller

    async def listing(self, path: bytes) -> AsyncIterator[Sequence[Entry]]:
        seen, more = 0, True
        while more:
            request = ListFiles(path=path, recursive=True, skip=seen)
            page = (await self.caller.request(WorkerMessage(list_files=request))).file_listing
            if not page.entries:
                return
            seen, more = seen + len(page.entries), page.more
            yield page.entries

    async def read(self, ranges: list[FileRange]) -> Sequence[FileContent]:
        message = WorkerMessage(read_files=ReadFiles(ranges=ranges))
        return (await self.caller.request(message)).file_contents.contents

    async def pieces(self, path: bytes) -> AsyncIterator[bytes]:
        digest, offset = hashlib.sha256(), 0
        while True:
            (content,) = await self.read([FileRange(path=path, offset=offset, length=_LARGEST_READ)])
            data = content.data
            if offset or not content.end:
                await asyncio.to_thread(digest.update, data)
            if offset and content.sha256 and content.sha256 != digest.hexdigest():
                raise OSError(errno.EIO, "The file changed while it was being read", os.fsdecode(path))
            yield data
            if content.end or not data:
                return
            offset += len(data)
