"""Mounts on a cloud: each source is packed once, and unpacked in every machine."""

import os
import shlex
from collections.abc import Sequence

from proveout_protos.model_pb2 import Mount
from proveout_sandbox.mount_archive import Archives
from proveout_sandbox.mounts import mount_folder
from proveout_sandbox.providers.cloud.service import Machine
from proveout_sandbox.threads import in_thread

# An SDK holds an upload in memory, and gives its request a minute.
_PIECE = 8 * 1024 * 1024


class Copies(Archives):
    async def upload(self, machine: Machine, mounts: Sequence[Mount]) -> list[str]:
        """Returns the shell commands with which root puts them in place."""
        commands = []
        for mount in mounts:
            archive, stem = await self.archive(mount.source), f"/tmp/.proveout-mount-{mount.name}"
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
