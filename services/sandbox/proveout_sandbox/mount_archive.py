"""A mount's source as a tar archive, for providers that copy it."""

import asyncio
import os
import tarfile
import tempfile
from collections.abc import Sequence
from typing import IO

from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Mount
from proveout_sandbox import faults
from proveout_sandbox.threads import in_thread

# A source's digest passes over these, so a copy of them could be stale.
_LEFT_OUT = (".git", ".proveout")


class Archives:
    """Each source, packed with gzip once for all the sandboxes that it is sent to."""

    def __init__(self) -> None:
        # Temporary files with no name. One that is replaced lasts until its uploads are done.
        self._archives: dict[str, IO[bytes]] = {}
        self._packing = asyncio.Lock()

    def look_again(self, mounts: Sequence[Mount]) -> None:
        for mount in mounts:
            self._archives.pop(mount.source, None)

    def close(self) -> None:
        while self._archives:
            self._archives.popitem()[1].close()

    async def archive(self, source: str) -> IO[bytes]:
        async with self._packing:
            if source not in self._archives:
                self._archives[source] = await in_thread(_pack, source)
            return self._archives[source]


def add_source(tar: tarfile.TarFile, source: str) -> None:
    """Adds a folder's entries, or a file under the name that it was given by. Raises OSError."""
    real = os.path.realpath(source)
    if os.path.isdir(real):
        for name in sorted(os.listdir(real)):
            tar.add(os.path.join(real, name), name, filter=_for_any_user)
    else:
        tar.add(real, os.path.basename(source), filter=_for_any_user)


def _pack(source: str) -> IO[bytes]:
    try:
        archive = tempfile.TemporaryFile()  # noqa: SIM115
        with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
            add_source(tar, source)
        archive.flush()
    except OSError as error:
        message = N_("{source} cannot be packed for the sandbox: {error}")
        raise faults.bad_setting(message.format(source=source, error=error)) from error
    return archive


def _for_any_user(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if entry.isdev() or os.path.basename(entry.name) in _LEFT_OUT:
        return None
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    entry.mode = 0o755 if entry.isdir() or entry.mode & 0o100 else 0o644
    return entry
