"""What every way of isolating a local sandbox has in common: how much of the host it shows."""

import contextlib
import functools
import os
import site
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox.mounts import private_folders

_NAMES = ("python", "python3")
# In a sandbox's folder: its work directory, its home and its temporary files.
OWN_FOLDERS = ("work", "home", "tmp")
SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "nix/store")
# /etc is never shown whole: it holds secrets, and to root they are readable even without capabilities.
SETTINGS = (
    "alternatives", "fonts", "group", "hosts", "java*", "ld.so.cache", "localtime", "nsswitch.conf", "passwd",
)  # fmt: skip
NETWORK_SETTINGS = (
    "ca-certificates", "crypto-policies", "pki/ca-trust", "pki/tls/cert.pem", "pki/tls/certs", "resolv.conf",
    "services", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf",
)  # fmt: skip
# Shows that Python starts, and that a call which names a file is understood.
PYTHON_TRIAL = (
    *(sys.executable, "-I", "-S", "-c"),
    "import os\ntry: os.chmod('/usr/no/such/file', 0)\nexcept FileNotFoundError: pass",
)
_PREFIX_PARTS = ("bin", "lib", "lib64", "pyvenv.cfg")
_PROJECT_MARKS = ("proveout.toml", "evals", "experiments", ".env")


class Unusable(Exception):
    """Says why a way of isolating cannot be used here."""


class Isolation(Protocol):
    """One way of isolating. Making it from the environment tries it, blocks, and may raise Unusable."""

    name: str

    def guest_command(
        self, folder: Path, settings: SandboxSettings, closing: contextlib.ExitStack
    ) -> tuple[list[str], list[int]]:
        """The command, and the file descriptors that it must inherit, which `closing` closes."""

    def shell_command(self, folder: Path, settings: SandboxSettings) -> list[str]:
        """Runs what follows in a second sandbox on the same files."""


def try_out(name: str, command: Sequence[str]) -> None:
    try:
        tried = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
            env={},
            timeout=60,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unusable(f"{name} could not be run: {type(error).__name__}.") from error
    if tried.returncode:
        said = tried.stderr.decode(errors="replace").strip()[-300:] or f"exit code {tried.returncode}"
        raise Unusable(N_("{program} does not work here ({reason}).").format(program=name, reason=said))


def in_etc(patterns: Iterable[str]) -> list[str]:
    return [str(path) for pattern in patterns for path in sorted(Path("/etc").glob(pattern)) if path.exists()]


def hidden_folders(environ: Mapping[str, str]) -> set[Path]:
    folders = private_folders(environ)
    with contextlib.suppress(OSError):
        folders += [folder for folder in (Path.cwd(), *Path.cwd().parents) if _is_project(folder)][:1]
    # The home of some system accounts is / or /bin, without which nothing would run.
    needed = {Path("/", name).resolve() for name in ("", *SYSTEM)}
    return {folder.resolve() for folder in folders if folder.is_dir()} - needed


def python_folders(hidden: set[Path]) -> set[Path]:
    def holds_more(folder: Path) -> bool:
        return any(holds(folder, secret) for secret in hidden) or _is_project(folder)

    folders = {folder for folder in package_folders() if not holds_more(folder)}
    for prefix in prefixes() - {Path("/"), Path("/usr")}:
        shared = holds_more(prefix) or prefix.name == ".local"
        folders.update((prefix / part for part in _PREFIX_PARTS) if shared else [prefix])
    return {folder for folder in folders if folder.exists()}


def readable(paths: Iterable[Path | str], hidden: set[Path]) -> list[str]:
    """For rules that can only allow: the paths, split into their entries around each hidden folder."""

    def around(path: Path) -> Iterator[Path]:
        if not any(holds(path, secret) for secret in hidden):
            yield path
        elif path not in hidden:
            with contextlib.suppress(OSError):
                for entry in path.iterdir():
                    yield from () if entry.is_symlink() else around(entry)

    return sorted({str(found) for path in paths for found in around(Path(path).resolve())})


def holds(folder: Path, path: Path) -> bool:
    return path.is_relative_to(folder.resolve())


def _is_project(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in _PROJECT_MARKS)


@functools.cache
def missing_python_names() -> list[str]:
    """Which of its usual names this Python does not have in its own folder. A venv has both."""
    executable = Path(sys.executable)
    return [name for name in _NAMES if executable.with_name(name).resolve() != executable.resolve()]


def python_environment() -> dict[str, str]:
    return {"PYTHONUSERBASE": site.getuserbase()} if _user_site() else {}


def prefixes() -> set[Path]:
    """Its venv and its installation, also by each name that the executable's symlinks use."""
    found = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.base_exec_prefix)}
    return found | {hop.parent.parent for hop in _hops(Path(sys.executable)) if hop.parent.name == "bin"}


def package_folders() -> set[Path]:
    """Where packages live beyond the prefixes: the user's site and editable installs."""
    found = set(_user_site())
    for folder in (*map(Path, site.getsitepackages()), *_user_site()):
        for listing in folder.glob("*.pth"):
            with contextlib.suppress(OSError, UnicodeError):
                found.update(Path(line) for line in listing.read_text().splitlines() if line.startswith("/"))
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            found.update(map(Path, getattr(module, "MAPPING", {}).values()))
    return {Path(os.path.normpath(folder)) for folder in found}


def _user_site() -> list[Path]:
    folder = site.getusersitepackages()
    return [Path(folder)] if site.ENABLE_USER_SITE and folder in sys.path else []


def _hops(path: Path) -> Iterator[Path]:
    yield path
    if path.is_symlink():
        yield from _hops(Path(os.path.normpath(path.parent / path.readlink())))
