"""Puts the guest into a machine."""

import asyncio
import functools
import gzip
import threading
from collections.abc import Sequence
from pathlib import Path

from proveout_common.i18n import N_
from proveout_core import GUEST_BINARY
from proveout_sandbox import faults
from proveout_sandbox.providers.cloud.service import Machine, Process
from proveout_sandbox.threads import in_thread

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
_ELF_MACHINES = {62: "x86_64", 183: "aarch64"}
_LONGEST_INSTALL = 120.0

_packing = threading.Lock()


async def install_guest(machine: Machine) -> str:
    """Returns the uid of the image's user."""
    packed, ours = await in_thread(_program)
    async with asyncio.timeout(_LONGEST_INSTALL):
        await machine.upload(_PACKED, packed)
        theirs, uid = await _look_around(machine)
    if theirs != ours:
        message = N_(
            "The sandbox's processor is {theirs}, and this installation of proveout works only in {ours} "
            "sandboxes. Run proveout, or its sandbox service, on a machine like the sandbox."
        )
        raise faults.halting("provider-unavailable", message.format(theirs=theirs[:32], ours=ours))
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


def _program() -> tuple[bytes, str | None]:
    """The guest, compressed, and the processor that it is for."""
    with _packing:
        return _pack()


@functools.cache
def _pack() -> tuple[bytes, str | None]:
    program = Path(GUEST_BINARY).read_bytes()
    return gzip.compress(program, 3), _ELF_MACHINES.get(int.from_bytes(program[18:20], "little"))
