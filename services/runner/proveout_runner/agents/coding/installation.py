"""Finds an agent on the host, and what a sandbox must be shown to run it. The agent itself is not run."""

import contextlib
import json
import os
import re
import subprocess
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_core import digest_paths
from proveout_protos.model_pb2 import Mount
from proveout_runner.agents.coding.adapter import Adapter

MOUNT = "agent"
SCRIPT_HEAD = 4096

# Installers start a script in the second way where the interpreter's path is long or has a space.
_INTERPRETER = re.compile(
    r"""\#!\ ?(?:/usr/bin/env\ +)?(?P<plain>(?:\S*/)?python[\d.]*t?)(?:\s|$)
      | \#!/bin/sh\n'''exec'\ (?P<quote>["']?)(?P<wrapped>/.*?/python[\d.]*t?)(?P=quote)\ """,
    re.VERBOSE,
)
_SYSTEM_PREFIXES = (Path("/"), Path("/usr"))
_LONGEST_COMPILING = 600


class Installation(NamedTuple):
    program: Path
    # What stands for it in a fingerprint: its package's version, or else a digest.
    version: str
    mounts: list[Mount]
    # For a Python script: its interpreter, and its package if that has no bytecode yet.
    python: Path | None = None
    uncompiled: metadata.Distribution | None = None


def find_installation(adapter: Adapter, binary: str) -> Installation | None:
    """None if no binary is given and the package is not installed. It blocks."""
    program = Path(binary) if binary else _packaged_program(adapter)
    if program is None:
        return None
    if not program.is_file() or not os.access(program, os.R_OK | os.X_OK):
        message = N_("The agent's binary {path} is not an executable file. Give the path of the program.")
        raise Fault("agent-not-found", message.format(path=program), status=grpc.StatusCode.INVALID_ARGUMENT)
    program = program.resolve()
    with program.open("rb") as file:
        python = interpreter_of(file.read(SCRIPT_HEAD))
    if python.startswith("/") and Path(python).parent.parent not in _SYSTEM_PREFIXES:
        return _python_installation(adapter, program, Path(python))
    source = adapter.installation(program)
    version = _packaged_version(adapter, program) or _digest(source)
    return Installation(program, version, [Mount(name=MOUNT, source=str(source))])


def interpreter_of(head: bytes) -> str:
    """The Python that the start of a script names. Empty for any other program."""
    found = _INTERPRETER.match(head.decode("utf-8", "replace"))
    return (found["plain"] or found["wrapped"]) if found else ""


def compile_bytecode(installation: Installation) -> None:
    """A sandbox cannot write any, so without this each turn would compile every module anew. It blocks."""
    if installation.python and installation.uncompiled:
        argv = [str(installation.python), "-I", "-m", "compileall", "-qq"]
        folder = str(installation.uncompiled.locate_file(""))
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run([*argv, folder], env={}, capture_output=True, timeout=_LONGEST_COMPILING)


def _packaged_program(adapter: Adapter) -> Path | None:
    for package in metadata.distributions(name=adapter.package) if adapter.package else ():
        for file in package.files or ():
            if file.name == adapter.program:
                return Path(file.locate())
    return None


def _packaged_version(adapter: Adapter, program: Path) -> str:
    """Where the program is the very file that its package brought."""
    for package in _packages(adapter, list(program.parents)[:4]):
        for file in package.files or ():
            if file.size == program.stat().st_size and Path(file.locate()).resolve() == program:
                return f"{adapter.package} {package.version}"
    return ""


def _python_installation(adapter: Adapter, program: Path, python: Path) -> Installation:
    """An environment names its own path in many places, so it is shown at that path."""
    prefix = python.parent.parent
    package = next(iter(_packages(adapter, sorted(prefix.glob("lib/python*/site-packages")))), None)
    folders = [prefix, *_base_prefixes(python)]
    version = f"{adapter.package} {package.version}" if package else _digest(program)
    if package and (checkout := _checkout(package)):
        folders.append(checkout)
        version += f" {_digest(checkout)}"
    mounts = [
        Mount(name=f"{MOUNT}-python-{number}", source=str(folder), in_place=True)
        for number, folder in enumerate(dict.fromkeys(folders))
        if folder not in _SYSTEM_PREFIXES
    ]
    if not program.is_relative_to(prefix):
        mounts.append(Mount(name=MOUNT, source=str(program)))
    return Installation(
        program, version, mounts, python, package if package and _lacks_bytecode(package) else None
    )


def _packages(adapter: Adapter, folders: list[Path]) -> list[metadata.Distribution]:
    if not adapter.package:
        return []
    return list(metadata.distributions(name=adapter.package, path=list(map(str, folders))))


def _base_prefixes(python: Path) -> list[Path]:
    """The installation behind a virtual environment: as its link names it, and where that leads."""
    named = [python.parent / python.readlink()] if python.is_symlink() else []
    with contextlib.suppress(OSError):
        settings = (python.parent.parent / "pyvenv.cfg").read_text("utf-8", "replace")
        named += (Path(home, "python") for home in re.findall(r"^home *= *(/.*?) *$", settings, re.MULTILINE))
    return [Path(os.path.normpath(path)).parent.parent for path in (*named, python.resolve())]


def _checkout(package: metadata.Distribution) -> Path | None:
    """The sources of an editable install, which change while its version does not."""
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if not origin.get("dir_info", {}).get("editable"):
        return None
    paths = (Path(file.locate()) for file in package.files or () if file.suffix == ".pth")
    lines = (line for path in paths for line in path.read_text("utf-8").splitlines())
    return Path(next((line for line in lines if line.startswith("/")), unquote(urlsplit(origin["url"]).path)))


def _lacks_bytecode(package: metadata.Distribution) -> bool:
    """Looks at every module, since an import on the host compiles only those that it needs."""
    modules = [Path(file.locate()) for file in package.files or () if file.suffix == ".py"]
    return any(
        os.access(module.parent, os.W_OK) and not any(module.parent.glob(f"__pycache__/{module.stem}.*.pyc"))
        for module in modules
    )


def _digest(path: Path) -> str:
    return f"sha256 {digest_paths([str(path)])[0]}"
