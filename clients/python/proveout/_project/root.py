"""Finds a project's root, and reads its proveout.toml and .env."""

import io
import os
from collections import ChainMap
from dataclasses import dataclass, field
from pathlib import Path

from proveout._project.settings import CONFIG_FILE, config_fault, read_config, read_text
from proveout_common.text.i18n import N_
from proveout_protos.runner_pb2 import ProjectSettings

# Linux starts no process with a larger one.
_LARGEST_VARIABLE = 128 * 1024
# Once each ${NAME} is filled in.
_LARGEST_VARIABLES = 2**20


@dataclass(frozen=True)
class Project:
    """Where a project is, and what its files set."""

    root: Path
    settings: ProjectSettings
    # The process's variables, over those of .env, over the services' addresses in proveout.toml.
    environ: dict[str, str] = field(repr=False)
    # Where proveout.toml puts the store: a URL, or an absolute path.
    results: str | None = field(repr=False)
    # The bucket that proveout.toml names.
    blobs: str = ""


def load_project(start: Path) -> Project:
    """The project that the folder `start` is in. Raises Fault if its files are wrong."""
    root = find_root(start)
    settings, results, blobs, services = read_config(root)
    addresses = {f"PROVEOUT_{service.upper()}_ADDRESS": address for service, address in services.items()}
    return Project(root, settings, addresses | _read_dotenv(root) | dict(os.environ), results, blobs)


def find_root(start: Path) -> Path:
    """The nearest folder with a proveout.toml, or else with evals/ or experiments/, or else `start`."""
    start = start.resolve()
    folders = (start, *start.parents)
    for folder in folders:
        if os.path.isfile(folder / CONFIG_FILE):
            return folder
    for folder in folders:
        if os.path.isdir(folder / "evals") or os.path.isdir(folder / "experiments"):
            return folder
    return start


def _read_dotenv(root: Path) -> dict[str, str]:
    # A folder of this name is somebody's virtual environment.
    if not os.path.isfile(root / ".env"):
        return {}
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    values: dict[str, str | None] = {}
    known, room = ChainMap(dict[str, str | None](os.environ), values), _LARGEST_VARIABLES
    for binding in parse_stream(io.StringIO(read_text(root, ".env"))):
        written = binding.original.string
        line = binding.original.line + written[: len(written) - len(written.lstrip())].count("\n")
        if binding.error or "\0" in written or "=" in (binding.key or ""):
            # The line is not quoted, since it may hold a key.
            raise config_fault(".env", line, N_("This line is not NAME=value. Check its quotes and spaces."))
        if binding.key is None:
            continue
        pieces = [atom.resolve(known) for atom in parse_variables(binding.value or "")]
        room -= sum(map(len, pieces))
        if room < 0:
            raise config_fault(".env", line, N_("The values come to more than 1 MiB, which is the limit."))
        value = "".join(pieces)
        if len(f"{binding.key}={value}".encode(errors="replace")) >= _LARGEST_VARIABLE:
            message = N_("A variable must be smaller than 128 KiB. Put this in a file.")
            raise config_fault(".env", line, message)
        values[binding.key] = None if binding.value is None else value
    return {name: value for name, value in values.items() if value is not None}
