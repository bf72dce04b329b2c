"""Finds the guest for a Linux sandbox, whose processor need not be this machine's."""

from pathlib import Path

from proveout_common.text.i18n import N_
from proveout_core import GUEST_BINARY
from proveout_sandbox import faults

__all__ = ["linux_guest"]

# As uname and Docker name them, each with its number in an ELF header.
_ELF_MACHINES = {"x86_64": 62, "amd64": 62, "aarch64": 183, "arm64": 183}


def linux_guest(processor: str) -> Path:
    """Finds the guest binary for a processor.

    Raises a Fault if this installation has none. A wheel has both, and a source build only its own.
    """
    if processor not in _ELF_MACHINES:
        message = N_("The sandbox's processor is {theirs}, and proveout needs x86_64 or aarch64.")
        raise faults.halting("provider-unavailable", message.format(theirs=processor[:32]))
    own = Path(GUEST_BINARY)
    for guest in (own, *sorted(own.parent.glob(f"{own.name}-linux-*"))):
        if _elf_machine(guest) == _ELF_MACHINES[processor]:
            return guest
    message = N_(
        "The sandbox runs Linux on {theirs}, and this installation of proveout has no guest for that. "
        "Install a released wheel, which has one, or run the sandbox service on a machine like the sandbox."
    )
    raise faults.halting("provider-unavailable", message.format(theirs=processor))


def _elf_machine(program: Path) -> int | None:
    """The processor that a Linux program is for. None for a program of another system."""
    with program.open("rb") as file:
        header = file.read(20)
    return int.from_bytes(header[18:], "little") if header.startswith(b"\x7fELF") else None
