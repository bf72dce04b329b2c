"""Sets a cloud's machine up: installs and starts the guest, and unpacks the mounts."""

import asyncio
import functools
import gzip
import os
import shlex
import threading
from collections.abc import Sequence

from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Mount
from proveout_sandbox import faults
from proveout_sandbox.guests import linux_guest
from proveout_sandbox.mounts import Archives, mount_folder
from proveout_sandbox.providers.cloud.service import Machine, Process
from proveout_sandbox.threads import in_thread

# An SDK holds an upload in memory, and gives its request a minute.
_PIECE = 8 * 1024 * 1024
# Vercel takes uploads only where the image's user may write.
_PACKED = "/tmp/.proveout-guest.gz"
_PATH = "/.proveout/guest"
# The names would be root's, and commands inherit the guest's variables.
_SERVE = (
    "unset USER LOGNAME SUDO_USER SUDO_UID SUDO_GID SUDO_COMMAND",
    "mkdir -p /.proveout",
    f"gzip -dc {_PACKED} > {_PATH}",
    f"rm {_PACKED}",
    f"chmod 755 {_PATH}",
    f"exec {_PATH} serve --text --watch-machine",
)
_LONGEST_INSTALL = 120.0
_packing = threading.Lock()


async def upload_mounts(machine: Machine, archives: Archives, mounts: Sequence[Mount]) -> list[str]:
    """Uploads the mounts' archives. Returns the shell commands with which root unpacks them."""
    commands = []
    for mount in mounts:
        archive, stem = await archives.archive(mount.source), f"/tmp/.proveout-mount-{mount.name}"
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


async def install_guest(machine: Machine) -> str:
    """Uploads the guest for the machine's processor. Returns the uid of the image's user."""
    async with asyncio.timeout(_LONGEST_INSTALL):
        processor, uid = await _look_around(machine)
        await machine.upload(_PACKED, await in_thread(_compressed, processor))
    return uid


async def start_guest(machine: Machine, first: Sequence[str]) -> Process:
    """Runs these shell commands as root, and then the guest."""
    async with asyncio.timeout(_LONGEST_INSTALL):
        return await machine.start(" && ".join(["umask 022", *first, *_SERVE]), root=True)


async def _look_around(machine: Machine) -> list[str]:
    process, printed = await machine.start("uname -m && id -u", root=False), ""
    try:
        while len(printed) < 1000 and (text := await process.read()):
            printed += text
        if len(printed.split()) != 2:
            message = N_("The sandbox could not run `uname` and `id`: {reason}")
            raise faults.create_failed(message.format(reason=(await process.result())[1].strip() or printed))
    finally:
        await process.detach()
    return printed.split()


def _compressed(processor: str) -> bytes:
    with _packing:
        return _pack(processor)


@functools.cache
def _pack(processor: str) -> bytes:
    return gzip.compress(linux_guest(processor).read_bytes(), 3)
