"""Mounts on a cloud: each source is packed once, and unpacked in every machine."""

import asyncio
import os
import shlex
import tarfile
import tempfile
from collections.abc import Sequence
from typing import IO

from proveout_common.i18n import N_
from proveout_protos.model_pb2 import Mount
from proveout_sandbox import faults
from proveout_sandbox.mount_archive import add_source
from proveout_sandbox.mounts import mount_folder
from proveout_sandbox.providers.cloud.service import Machine
from proveout_sandbox.threads import in_thread

# An SDK holds an upload in memory, and gives its request a minute.
_PIECE = 8 * 1024 * 1024


class Copies:
    def __init__(self) -> None:
        # Temporary files with no name. One that is replaced lasts until its uploads are done.
        self._archives: dict[str, IO[bytes]] = {}
        self._packing = asyncio.Lock()

    def look_again(self, mounts: Sequence[Mount]) -> None:
        for mount in mounts:
            self._archives.pop(mount.source, None)

    async def upload(self, machine: Machine, mounts: Sequence[Mount]) -> list[str]:
        """Returns the shell commands with which root puts them in place."""
        commands = []
        for mount in mounts:
            archive, stem = await self._archive(mount.source), f"/tmp/.proveout-mount-{mount.name}"
            for number, offset in enumerate(range(0, os.fstat(archive.fileno()).st_size, _PIECE)):
                piece = await in_thread(os.pread, archive.fileno(), _PIECE, offset)
                await machine.upload(f"{stem}.{number:06}", piece)
            copy, folder = f"/.mounts/.copies/{mount.name}", shlex.quote(mount_folder(mount))
            commands += [
                f"mkdir -p {copy} {folder}",
                f"cat {stem}.* | tar -xzf - -C {copy}",
                f"rm {stem}.*",
                # Where nothing can be mounted, the copy is still root's alone.
                f"{{ mount --bind -o ro {copy} {folder} || {{ rmdir {folder} && mv {copy} {folder}; }}; }}",
            ]
        return commands

    def close(self) -> None:
        while self._archives:
            self._archives.popitem()[1].close()

    async def _archive(self, source: str) -> IO[bytes]:
        async with self._packing:
            if source not in self._archives:
                self._archives[source] = await in_thread(_pack, source)
            return self._archives[source]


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
