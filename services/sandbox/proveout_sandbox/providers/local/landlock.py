"""What a sandbox under Landlock may open of the host, and the guest's command line that makes it so."""

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from proveout_common.text.i18n import N_
from proveout_core import GUEST_BINARY
from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox.network_policy import named_loopback
from proveout_sandbox.providers.local import isolation

# Programs see that these exist, and many fail if they then cannot read them.
_MORE_SETTINGS = (
    "*-release", "bash.bashrc", "debian_version", "gai.conf", "host.conf", "inputrc", "ld.so.conf*",
    "locale.alias", "magic", "mime.types", "*/mime.types", "perl", "profile", "protocols", "python3*",
    "shells", "terminfo", "timezone",
)  # fmt: skip
_KERNEL = ("/proc", "/sys/devices/system/cpu", "/sys/fs/cgroup", "/sys/kernel/mm/transparent_hugepage")
_DEVICES = ("full", "null", "ptmx", "random", "tty", "urandom", "zero")
# The C library keeps semaphores here and nowhere else, and Python's multiprocessing needs them.
_SHARED_MEMORY = Path("/dev/shm")


class Landlock:
    """Isolation by Linux's Landlock, where bubblewrap cannot run."""

    name = "Landlock"

    def __init__(self, environ: Mapping[str, str]) -> None:
        if environ.get("PROVEOUT_LANDLOCK") == "off":
            raise isolation.Unusable(N_("PROVEOUT_LANDLOCK is off."))
        self._hidden = hidden = isolation.hidden_folders(environ)
        settings = isolation.in_etc([*isolation.SETTINGS, *isolation.NETWORK_SETTINGS, *_MORE_SETTINGS])
        system = [Path("/", name) for name in isolation.SYSTEM]
        shown: list[Path | str] = [*system, *_KERNEL, *settings, *isolation.python_folders(hidden)]
        self._command = [GUEST_BINARY, "confine", *_each("--read", isolation.readable(shown, hidden))]
        self._command += _each("--device", (f"/dev/{name}" for name in _DEVICES))
        if not any(isolation.holds(_SHARED_MEMORY, folder) for folder in hidden):
            self._command += ["--unlisted", str(_SHARED_MEMORY)]
        isolation.try_out(self.name, [*self._command, "--", *isolation.PYTHON_TRIAL])

    def guest_command(
        self, folder: Path, settings: SandboxSettings, closing: contextlib.ExitStack
    ) -> tuple[list[str], list[int]]:
        return [*self.shell_command(folder, settings), "serve"], []

    def shell_command(self, folder: Path, settings: SandboxSettings) -> list[str]:
        mounts = isolation.readable((mount.source for mount in settings.mounts), self._hidden)
        return [
            *self._command,
            *_each("--read", [folder / "bin", *mounts]),
            *_each("--own", (folder / name for name in isolation.OWN_FOLDERS)),
            *_each("--reach", named_loopback(settings)),
            "--",
        ]


def _each(option: str, values: Iterable[object]) -> list[str]:
    return [word for value in values for word in (option, str(value))]
