"""Finds a coding agent on the host, without running it: its version, and what a sandbox must mount."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_core import digest_paths
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, Mount
from proveout_protos.worker_pb2 import ExperimentSpec
from proveout_runner.agents.coding.adapter import Adapter
from proveout_runner.agents.coding.known import adapter_for, coding_options, source_digest
from proveout_runner.feedback.feed import Feed
from proveout_runner.model.faults import invalid

# Others would have to be sent the installed package, of hundreds of megabytes, for each attempt.
_NEARBY_PROVIDERS = ("local", "docker")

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
    """A copy of an agent on the host."""

    program: Path
    # What stands for it in a fingerprint: its package's version, or else a digest.
    version: str
    mounts: list[Mount]
    # For a Python script: its interpreter, and its package if that has no bytecode yet.
    python: Path | None = None
    uncompiled: metadata.Distribution | None = None


async def equip(spec: ExperimentSpec, feed: Feed, *, dry_run: bool) -> None:
    """Checks the agent's options, and fills its program, version and mounts into `spec`.

    With no copy on the host the agent is the image's, whose id stands for its version.
    """
    agent, provider = spec.agent, spec.sandbox.settings.provider
    adapter = adapter_for(agent)
    _check_options(adapter, spec)
    mounts = [
        Mount(name=skill_mount(n), source=agent.skills[name]) for n, name in enumerate(sorted(agent.skills))
    ]
    found = None
    if agent.binary or provider in _NEARBY_PROVIDERS:
        found = await asyncio.to_thread(_find_installation, adapter, agent.binary)
    if found:
        agent.binary, agent.version = str(found.program), found.version
        mounts += found.mounts
        if found.uncompiled and not dry_run:
            with feed.waiting("image", N_("Compiling {agent}, which happens once.").format(agent=agent.name)):
                await asyncio.to_thread(_compile_bytecode, found)
    elif provider == "local":
        # What a local sandbox has on its PATH is the host's, which no fingerprint follows.
        raise not_found(adapter, agent.name)
    if agent.HasField("adapter"):
        agent.version = f"{agent.version} adapter {source_digest(adapter)}".strip()
    for sandbox in (spec.sandbox, *spec.environments.values()):
        sandbox.settings.mounts.extend(mounts)


def skill_mount(number: int) -> str:
    """The name of a skill's mount. Skills are numbered in the order of their names."""
    return f"skill-{number}"


def not_found(adapter: Adapter, name: str) -> Fault:
    if adapter.package and sys.version_info >= adapter.least_python:
        message = N_(
            "The agent {agent} was not found. Install the package {package} beside proveout, "
            "give its path as binary=, or use an image that has {program} on its PATH."
        )
    else:
        message = N_(
            "The agent {agent} was not found. Give its path as binary=, "
            "or use an image that has {program} on its PATH."
        )
    text = message.format(agent=name, package=adapter.package, program=adapter.program)
    status = grpc.StatusCode.INVALID_ARGUMENT
    return Fault("agent-not-found", text, scope=FAILURE_SCOPE_EXPERIMENT, status=status)


def _check_options(adapter: Adapter, spec: ExperimentSpec) -> None:
    options = coding_options(spec.agent)
    given = {"effort": options.effort, "mcp_servers": options.mcp_servers, "skills": spec.agent.skills}
    for option, value in given.items():
        if value and option not in adapter.options:
            message = N_("The agent {agent} cannot honour {option}. Leave it out.")
            raise _invalid(spec, message.format(agent=spec.agent.name, option=option))
    if adapter.needs_model and not spec.model:
        message = N_("The agent {agent} has no model of its own. Give the experiment one with model=.")
        raise _invalid(spec, message.format(agent=spec.agent.name))


def _invalid(spec: ExperimentSpec, message: str) -> Fault:
    fault = invalid("declaration-invalid", message)
    fault.error.source.CopyFrom(spec.source)
    return fault


def _find_installation(adapter: Adapter, binary: str) -> Installation | None:
    """The given binary, or else the installed package's. None if there is neither. It blocks."""
    program = Path(binary) if binary else _packaged_program(adapter)
    if program is None:
        return None
    if not program.is_file() or not os.access(program, os.R_OK | os.X_OK):
        message = N_("The agent's binary {path} is not an executable file. Give the path of the program.")
        raise invalid("agent-not-found", message.format(path=program))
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


def _compile_bytecode(installation: Installation) -> None:
    """Compiles a Python agent's modules. It blocks.

    A sandbox cannot write bytecode, so without this each turn would compile every module anew.
    """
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
    """The package's version, if the program is the very file that the package brought."""
    for package in _packages(adapter, list(program.parents)[:4]):
        for file in package.files or ():
            if file.size == program.stat().st_size and Path(file.locate()).resolve() == program:
                return f"{adapter.package} {package.version}"
    return ""


def _python_installation(adapter: Adapter, program: Path, python: Path) -> Installation:
    """A Python agent with its environment, which names its own path and so is mounted at that path."""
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
    """Whether any module is uncompiled. An import on the host compiles only those that it needs."""
    modules = [Path(file.locate()) for file in package.files or () if file.suffix == ".py"]
    return any(
        os.access(module.parent, os.W_OK) and not any(module.parent.glob(f"__pycache__/{module.stem}.*.pyc"))
        for module in modules
    )


def _digest(path: Path) -> str:
    return f"sha256 {digest_paths([str(path)])[0]}"
