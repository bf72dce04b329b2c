"""An agent's own files in the sandbox: its settings, its transcript and its sessions."""

from collections.abc import Mapping
from itertools import islice

from proveout_protos.guest_pb2 import ENTRY_KIND_FILE, Entry, FileRange, ListFiles, ReadFiles, WriteFiles
from proveout_runner.broker.sandbox import Sandbox

_PIECE = 2 * 1024 * 1024
_MOST_FILES, _MOST_READ = 4, 32 * 1024 * 1024
_LONGEST_SESSION = 256 * 1024 * 1024


async def write_file(sandbox: Sandbox, path: bytes, data: bytes) -> None:
    for at in range(0, len(data) or 1, _PIECE):
        end = at + _PIECE
        entry = Entry(path=path, kind=ENTRY_KIND_FILE, data=data[at:end], offset=at, more=end < len(data))
        await sandbox.write(WriteFiles(entries=[entry]))


async def read_file(sandbox: Sandbox, path: bytes, most: int) -> bytes:
    data = bytearray()
    while len(data) < most:
        wanted = FileRange(path=path, offset=len(data), length=min(_PIECE, most - len(data)))
        (content,) = (await sandbox.read(ReadFiles(ranges=[wanted]))).contents
        data += content.data
        if content.end or not content.data:
            break
    return bytes(data)


async def file_sizes(sandbox: Sandbox, path: str) -> dict[bytes, int]:
    """Of a file, or of those under a folder. Empty if there is no such path."""
    root, sizes, seen = path.encode(), {}, 0
    while True:
        listing = await sandbox.list_files(ListFiles(path=root, recursive=True, skip=seen))
        for entry in listing.entries:
            if entry.kind == ENTRY_KIND_FILE:
                sizes[b"/".join(filter(None, (root, entry.path)))] = entry.size
        seen += len(listing.entries)
        if not listing.more or not listing.entries:
            return sizes


async def session_files(sandbox: Sandbox, folder: str, session: str) -> list[bytes]:
    """The content of the files under a folder that have a session's id in their path."""
    paths = (path for path in await file_sizes(sandbox, folder) if session.encode() in path)
    return [await read_file(sandbox, path, _MOST_READ) for path in islice(paths, _MOST_FILES)]


async def rewind(sandbox: Sandbox, folder: str, sizes: Mapping[bytes, int]) -> None:
    """Takes off what has been appended to the files in a folder since they had these sizes."""
    for path, size in (await file_sizes(sandbox, folder)).items():
        if path in sizes and sizes[path] < min(size, _LONGEST_SESSION):
            await write_file(sandbox, path, await read_file(sandbox, path, sizes[path]))
