"""What a sandbox under bubblewrap sees of the host, and the command line that makes it so."""

import contextlib
import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from proveout_core import GUEST_BINARY
from proveout_protos.model_pb2 import Mount
from proveout_sandbox.mounts import mount_path, private_folders
from proveout_sandbox.providers.local import python

GUEST = "/.proveout/guest"
HOME = "/home/sandbox"
PYTHON_LINKS = "/.proveout/bin"

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "nix/store")
# /etc is never shown whole: it holds secrets, and to root they are readable even without capabilities.
_SETTINGS = (
    "alternatives", "fonts", "group", "hosts", "java*", "ld.so.cache", "localtime", "nsswitch.conf", "passwd",
)  # fmt: skip
_NETWORK_SETTINGS = (
    "ca-certificates", "crypto-policies", "pki/ca-trust", "pki/tls/cert.pem", "pki/tls/certs", "resolv.conf",
    "services", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf",
)  # fmt: skip
_LARGEST_COPY = 256 * 1024
_PREFIX_PARTS = ("bin", "lib", "lib64", "pyvenv.cfg")
_PROJECT_MARKS = ("proveout.toml", "evals", "experiments", ".env")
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


class Unusable(Exception):
    """Says why bubblewrap cannot be used here."""


class Bubblewrap:
    def __init__(self, environ: Mapping[str, str]) -> None:
        """Finds bubblewrap and tries it, which blocks. Raises Unusable."""
        named = environ.get("PROVEOUT_BWRAP") or "bwrap"
        if named == "off":
            raise Unusable("PROVEOUT_BWRAP is off.")
        binary = shutil.which(named, path=environ.get("PATH"))
        if binary is None:
            raise Unusable(f"The program {named} was not found.")
        self.binary = os.path.abspath(binary)
        self._mounts = _host_mounts(_hidden_folders(environ))
        self._settings = _in_etc(_SETTINGS)
        self._network_settings = _in_etc(_NETWORK_SETTINGS)
        self._try()

    @contextlib.contextmanager
    def guest_command(
        self, folder: Path, workdir: str, mounts: Sequence[Mount], *, network: bool
    ) -> Iterator[tuple[list[str], list[int]]]:
        """The command, and the file descriptors that it must inherit. Those are open within the block."""
        with contextlib.ExitStack() as closing:
            # A copy takes a fraction of the time that a mount does.
            copies = {path: fd for path in self._etc(network) if (fd := _open_if_small(path, closing))}
            sandbox = self._sandbox(folder, workdir, mounts, copies, network=network)
            # As process 1, the guest cannot be signalled from inside, and every process ends with it.
            yield (
                [*sandbox, "--as-pid-1", "--ro-bind", GUEST_BINARY, GUEST, GUEST, "serve"],
                [*copies.values()],
            )

    def shell_command(
        self, folder: Path, workdir: str, mounts: Sequence[Mount], *, network: bool
    ) -> list[str]:
        """Runs what follows in a second sandbox on the same files. Joining the first takes capabilities."""
        sandbox = self._sandbox(folder, workdir, mounts, {}, network=network)
        return [*sandbox, sys.executable, "-I", "-S", "-c", _WITH_OWN_TERMINAL]

    def _etc(self, network: bool) -> list[str]:
        return self._settings + self._network_settings if network else self._settings

    def _sandbox(
        self, folder: Path, workdir: str, mounts: Sequence[Mount], copies: Mapping[str, int], *, network: bool
    ) -> list[str]:
        own = ["--bind", f"{folder}/tmp", "/tmp", "--bind", f"{folder}/home", HOME]
        own += ["--bind", f"{folder}/work", workdir]
        if python.missing_names():
            own += ["--ro-bind", f"{folder}/bin", PYTHON_LINKS]
        bound = [word for mount in mounts for word in ("--ro-bind", mount.source, mount_path(mount))]
        return [*self._command(own, copies, network=network), *bound]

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

    def _try(self) -> None:
        command = [*self._command([], {}, network=False), "--as-pid-1", "/bin/sh", "-c", ":"]
        try:
            tried = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env={},
                timeout=60,
                start_new_session=True,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Unusable(f"{self.binary} could not be run: {type(error).__name__}.") from error
        if tried.returncode:
            said = tried.stderr.decode(errors="replace").strip()[-300:] or f"exit code {tried.returncode}"
            raise Unusable(f"{self.binary} does not work here ({said}).")


def _in_etc(patterns: Iterable[str]) -> list[str]:
    return [str(path) for pattern in patterns for path in sorted(Path("/etc").glob(pattern)) if path.exists()]


def _open_if_small(path: str, closing: contextlib.ExitStack) -> int | None:
    """None for a folder, a large file, or one that cannot be read."""
    with contextlib.suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_COPY:
            closing.callback(os.close, fd := os.open(path, os.O_RDONLY))
            # The standard streams' numbers are free if the broker has none, and the guest needs them.
            return fd if fd > 2 else None
    return None


def _read_only(paths: Iterable[Path | str]) -> list[str]:
    return [word for path in paths for word in ("--ro-bind", str(path), str(path))]


def _hidden_folders(environ: Mapping[str, str]) -> set[Path]:
    folders = private_folders(environ)
    with contextlib.suppress(OSError):
        folders += [folder for folder in (Path.cwd(), *Path.cwd().parents) if _is_project(folder)][:1]
    # The home of some system accounts is / or /bin, without which nothing would run.
    needed = {Path("/", name).resolve() for name in ("", *_SYSTEM)}
    return {folder.resolve() for folder in folders if folder.is_dir()} - needed


def _is_project(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in _PROJECT_MARKS)


def _host_mounts(hidden: set[Path]) -> list[str]:
    """The system and Python, read-only, with whatever is hidden inside them covered up."""
    system = [path for name in _SYSTEM if (path := Path("/", name)).exists()]
    links = {path: path.readlink() for path in system if path.is_symlink()}
    shown = {path for path in system if path not in links} | _python_folders(hidden)
    covered = {top / f.relative_to(top.resolve()) for top in shown for f in hidden if _holds(top, f)}
    arguments = [word for path, target in links.items() for word in ("--symlink", str(target), str(path))]
    visible = dict.fromkeys(links, True)
    # Parents sort first, so the nearest earlier mount says whether a path can be seen already.
    for path in sorted(shown | covered):
        wanted = path not in covered
        if wanted != next((visible[parent] for parent in (path, *path.parents) if parent in visible), False):
            arguments += _read_only([path]) if wanted else ["--tmpfs", str(path)]
            visible[path] = wanted
    return arguments


def _python_folders(hidden: set[Path]) -> set[Path]:
    def holds_more(folder: Path) -> bool:
        return any(_holds(folder, secret) for secret in hidden) or _is_project(folder)

    folders = {folder for folder in python.package_folders() if not holds_more(folder)}
    for prefix in python.prefixes() - {Path("/"), Path("/usr")}:
        shared = holds_more(prefix) or prefix.name == ".local"
        folders.update((prefix / part for part in _PREFIX_PARTS) if shared else [prefix])
    return {folder for folder in folders if folder.exists()}


def _holds(folder: Path, path: Path) -> bool:
    return path.is_relative_to(folder.resolve())
