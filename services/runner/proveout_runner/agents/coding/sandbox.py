"""A coding agent inside its sandbox: setting it up, and reading and writing its own files there."""

import os
import posixpath
import re
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.agents_pb2 import AgentSpec
from proveout_protos.guest_pb2 import ENTRY_KIND_FILE, Entry, Exec, FileRange, ReadFiles, WriteFiles
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, Command
from proveout_protos.worker_pb2 import ExperimentSpec
from proveout_runner.agents.coding.adapter import Adapter
from proveout_runner.agents.coding.installation import (
    MOUNT,
    SCRIPT_HEAD,
    interpreter_of,
    not_found,
    skill_mount,
)
from proveout_runner.attempt.workspace import Workspace, last_output
from proveout_runner.broker.sandbox import Sandbox

_PIECE = 2 * 1024 * 1024
_MOST_FILES, _MOST_READ = 4, 32 * 1024 * 1024
_LONGEST_SESSION = 256 * 1024 * 1024

# Takes the program, then each skill's folder and name. Prints the program's path and the agent's home.
# Codex wants its home outside the temporary folder, and the ledger must not see it.
_SET_UP = """\
command -v "$1" || exit 3
shift; work=$(pwd -P); home=
for base in "$HOME" /var/tmp "$TMPDIR" /tmp /dev/shm; do
  [ -n "$base" ] && base=$(cd "$base" 2>/dev/null && pwd -P) || continue
  case "$base/" in "${work%/}/"*) continue ;; esac
  mkdir -p "$base/.proveout-agent/skills" 2>/dev/null && home=$base/.proveout-agent && break
done
[ -n "$home" ] || exit 4
while [ $# -gt 0 ]; do cp -R "$1/." "$home/skills/$2" || exit; shift 2; done
printf '%s\\n' "$home"
"""
_NO_PROGRAM, _NO_HOME = 3, 4
_PACKAGE_VERSION = "import sys, importlib.metadata as m; print(m.version(sys.argv[1]))"
_VERSION = re.compile(r"\d+\.\d+[\w.+-]*")
_VERSION_TIME = 60
# From here on, an exit code says that the program could not be started, or crashed.
_CANNOT_RUN = 126


class Placement(NamedTuple):
    """Where the agent is in the sandbox, and its version."""

    program: str
    python: str
    home: str
    # Empty if it would not say.
    version: str


async def place(adapter: Adapter, spec: ExperimentSpec, workspace: Workspace) -> Placement:
    """Finds the agent's program, makes its home and copies its skills there."""
    agent, mounts = spec.agent, workspace.sandbox.mounts
    argv = ["sh", "-c", _SET_UP, "set-up", _program(adapter, spec, workspace)]
    for number, name in enumerate(sorted(agent.skills)):
        argv += [mounts[skill_mount(number)], name]
    command = await workspace.run(Exec(argv=argv), by_agent=False)
    if command.exit_code == _NO_PROGRAM and not agent.binary:
        raise not_found(adapter, agent.name)
    if command.exit_code == _NO_HOME:
        message = N_("The agent needs a folder outside the work directory that it can write, such as /tmp.")
        raise Fault("agent-unusable", message, scope=FAILURE_SCOPE_EXPERIMENT)
    if command.exit_code:
        raise _unusable(agent, command)
    program, _newline, home = command.stdout.removesuffix("\n").partition("\n")
    python = interpreter_of(await read_file(workspace.sandbox, program.encode(), SCRIPT_HEAD))
    return Placement(program, python, home, await _version(adapter, agent, program, python, workspace))


def _program(adapter: Adapter, spec: ExperimentSpec, workspace: Workspace) -> str:
    source = next((mount.source for mount in spec.sandbox.settings.mounts if mount.name == MOUNT), None)
    if source is None:
        return spec.agent.binary or adapter.program
    inside = os.path.relpath(spec.agent.binary, source)
    return posixpath.normpath(posixpath.join(workspace.sandbox.mounts[MOUNT], inside))


async def _version(
    adapter: Adapter, agent: AgentSpec, program: str, python: str, workspace: Workspace
) -> str:
    """Asks for the agent's version, which also shows that it runs here.

    A Python agent is not asked itself, since its imports take seconds.
    """
    by_package = python and adapter.package
    argv = [python, "-I", "-c", _PACKAGE_VERSION, adapter.package] if by_package else [program, "--version"]
    command = await workspace.run(Exec(argv=argv, timeout=_VERSION_TIME), by_agent=False)
    if command.exit_code >= _CANNOT_RUN and not command.timed_out:
        raise _unusable(agent, command)
    found = None if command.exit_code else _VERSION.search(command.stdout[:200])
    return found[0] if found else ""


def _unusable(agent: AgentSpec, command: Command) -> Fault:
    message = N_(
        "The agent {agent} cannot run in this sandbox: its set-up exited with code {code}. "
        "It needs a shell, and an image for the processor and C library that it was built for."
    )
    text = message.format(agent=agent.name, code=command.exit_code) + last_output(command)
    return Fault("agent-unusable", text, scope=FAILURE_SCOPE_EXPERIMENT)


async def write_file(sandbox: Sandbox, path: bytes, data: bytes) -> None:
    for at in range(0, len(data) or 1, _PIECE):
        end = at + _PIECE
        entry = Entry(path=path, kind=ENTRY_KIND_FILE, data=data[at:end], offset=at, more=end < len(data))
        await sandbox.write(WriteFiles(entries=[entry]))


async def read_file(sandbox: Sandbox, path: bytes, most: int) -> bytes:
    data = bytearray()
    while len(data) < most:
        wanted = FileRange(path=path, offset=len(data), length=min(_PIECE, most - len(data)))
        (content,) = (await sandbox.read(ReadFiles(ranges=[wanted]))).contents
        data += content.data
        if content.end or not content.data:
            break
    return bytes(data)


async def file_sizes(sandbox: Sandbox, path: str) -> dict[bytes, int]:
    """The size of a file, or of each one under a folder. Empty if there is no such path."""
    root = path.encode()
    files = [one async for page in sandbox.walk(root) for one in page.entries if one.kind == ENTRY_KIND_FILE]
    return {b"/".join(filter(None, (root, one.path))): one.size for one in files}


async def session_files(sandbox: Sandbox, folder: str, session: str) -> list[bytes]:
    """The content of the files under a folder that have a session's id in their path."""
    paths = (path for path in await file_sizes(sandbox, folder) if session.encode() in path)
    return [await read_file(sandbox, path, _MOST_READ) for path in islice(paths, _MOST_FILES)]


async def rewind(sandbox: Sandbox, folder: str, sizes: Mapping[bytes, int]) -> None:
    """Takes off what has been appended to the files in a folder since they had these sizes."""
    for path, size in (await file_sizes(sandbox, folder)).items():
        if path in sizes and sizes[path] < min(size, _LONGEST_SESSION):
            await write_file(sandbox, path, await read_file(sandbox, path, sizes[path]))
