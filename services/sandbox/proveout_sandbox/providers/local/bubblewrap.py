"""What a sandbox under bubblewrap sees of the host, and the command line that makes it so."""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from proveout_common.text.i18n import N_
from proveout_core import GUEST_BINARY
from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox.mounts import mount_path
from proveout_sandbox.network_policy import is_online
from proveout_sandbox.providers.local import isolation
from proveout_sandbox.providers.local.isolation import Unusable

GUEST = "/.proveout/guest"
HOME = "/home/sandbox"
PYTHON_LINKS = "/.proveout/bin"

_LARGEST_COPY = 256 * 1024
# A new session cannot type into the user's terminal, and needs another for Ctrl+C and job control.
_WITH_OWN_TERMINAL = """
import os, pty, sys, tty
if not os.isatty(0):
    os.execv(sys.argv[1], sys.argv[1:])
pty.setraw = lambda terminal: tty.setraw(terminal, tty.TCSANOW)  # Keeps what was typed ahead.
size = os.get_terminal_size(0)
sized = ["/bin/sh", "-c", f'stty rows {size.lines} cols {size.columns}; exec "$@"', "sh"]
sys.exit(os.waitstatus_to_exitcode(pty.spawn(sized + sys.argv[1:])))
"""


class Bubblewrap:
    name = "bubblewrap"

    def __init__(self, environ: Mapping[str, str]) -> None:
        named = environ.get("PROVEOUT_BWRAP") or "bwrap"
        if named == "off":
            raise Unusable(N_("PROVEOUT_BWRAP is off."))
        binary = shutil.which(named, path=environ.get("PATH"))
        if binary is None:
            raise Unusable(N_("The program {program} was not found.").format(program=named))
        self.binary = os.path.abspath(binary)
        self._mounts = _host_mounts(isolation.hidden_folders(environ))
        self._settings = isolation.in_etc(isolation.SETTINGS)
        self._network_settings = isolation.in_etc(isolation.NETWORK_SETTINGS)
        trial = [*self._command([], {}, network=False), "--as-pid-1", "/bin/sh", "-c", ":"]
        isolation.try_out(self.binary, trial)

    def guest_command(
        self, folder: Path, settings: SandboxSettings, closing: contextlib.ExitStack
    ) -> tuple[list[str], list[int]]:
        # A copy takes a fraction of the time that a mount does.
        copies = {
            path: fd for path in self._etc(is_online(settings)) if (fd := _open_if_small(path, closing))
        }
        # As process 1, the guest cannot be signalled from inside, and every process ends with it.
        guest = ["--as-pid-1", "--ro-bind", GUEST_BINARY, GUEST, GUEST, "serve"]
        return [*self._sandbox(folder, settings, copies), *guest], [*copies.values()]

    def shell_command(self, folder: Path, settings: SandboxSettings) -> list[str]:
        """A second sandbox on the same files, since joining the first would take capabilities."""
        sandbox = self._sandbox(folder, settings, {})
        return [*sandbox, sys.executable, "-I", "-S", "-c", _WITH_OWN_TERMINAL]

    def _etc(self, network: bool) -> list[str]:
        return self._settings + self._network_settings if network else self._settings

    def _sandbox(self, folder: Path, settings: SandboxSettings, copies: Mapping[str, int]) -> list[str]:
        own = ["--bind", f"{folder}/tmp", "/tmp", "--bind", f"{folder}/home", HOME]
        own += ["--bind", f"{folder}/work", workdir(settings)]
        if isolation.missing_python_names():
            own += ["--ro-bind", f"{folder}/bin", PYTHON_LINKS]
        bound = [word for mount in settings.mounts for word in ("--ro-bind", mount.source, mount_path(mount))]
        return [*self._command(own, copies, network=is_online(settings)), *bound]

    def _command(self, own: list[str], copies: Mapping[str, int], *, network: bool) -> list[str]:
        settings = [word for path, fd in copies.items() for word in ("--file", str(fd), path)]
        settings += _read_only(path for path in self._etc(network) if path not in copies)
        return [
            *(self.binary, "--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session"),
            *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/etc", *settings),
            *("--symlink", "../usr/lib/os-release", "/etc/os-release", "--remount-ro", "/etc"),
            *own,
            *self._mounts,
        ]


def workdir(settings: SandboxSettings) -> str:
    return os.path.normpath(settings.workdir or "/workspace")


def _open_if_small(path: str, closing: contextlib.ExitStack) -> int | None:
    """Opens a small file. None for a folder, a large file, or one that cannot be read."""
    with contextlib.suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_COPY:
            closing.callback(os.close, fd := os.open(path, os.O_RDONLY))
            # The standard streams' numbers are free if the broker has none, and the guest needs them.
            return fd if fd > 2 else None
    return None


def _read_only(paths: Iterable[Path | str]) -> list[str]:
    return [word for path in paths for word in ("--ro-bind", str(path), str(path))]


def _host_mounts(hidden: set[Path]) -> list[str]:
    """The system and Python, read-only, with whatever is hidden inside them covered up."""
    system = [path for name in isolation.SYSTEM if (path := Path("/", name)).exists()]
    links = {path: path.readlink() for path in system if path.is_symlink()}
    shown = {path for path in system if path not in links} | isolation.python_folders(hidden)
    covered = {top / f.relative_to(top.resolve()) for top in shown for f in hidden if isolation.holds(top, f)}
    arguments = [word for path, target in links.items() for word in ("--symlink", str(target), str(path))]
    visible = dict.fromkeys(links, True)
    # Parents sort first, so the nearest earlier mount says whether a path can be seen already.
    for path in sorted(shown | covered):
        wanted = path not in covered
        if wanted != next((visible[parent] for parent in (path, *path.parents) if parent in visible), False):
            arguments += _read_only([path]) if wanted else ["--tmpfs", str(path)]
            visible[path] = wanted
    return arguments
