"""Read-only mounts of the host's files: which are allowed, where they appear, and their tar archives."""

import asyncio
import contextlib
import os
import re
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Protocol, runtime_checkable

from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Mount
from proveout_sandbox import faults
from proveout_sandbox.threads import in_thread

# A source's digest passes over these, so a copy of them could be stale.
_LEFT_OUT = (".git", ".proveout")
_FOLDER = "/.mounts"


@runtime_checkable
class Mounting(Protocol):
    """A provider that honours SandboxSettings.mounts. The broker refuses them for any other.

    A subclass gets the usual paths, and no pruning, which suits copies that end with their sandbox.
    """

    def mount_path(self, mount: Mount) -> str:
        """Where the file or folder appears in a sandbox that has been created."""
        return mount_path(mount)

    async def prune_mounts(self, *, everything: bool) -> None:
        """Removes half-made copies whose maker is gone or, with `everything`, all that no sandbox uses."""
        return


def mount_folder(mount: Mount) -> str:
    """The folder of a sandbox that is the mount or, for a file, holds it."""
    return os.path.normpath(mount.source) if mount.in_place else f"{_FOLDER}/{mount.name}"


def mount_path(mount: Mount) -> str:
    """Where a mount appears in a sandbox. A file keeps its name, by which some programs tell what to be."""
    folder = mount_folder(mount)
    return folder if os.path.isdir(mount.source) else f"{folder}/{os.path.basename(mount.source)}"


def private_folders(environ: Mapping[str, str]) -> list[Path]:
    """The host's folders that no sandbox may see."""
    named = [*environ.get("PROVEOUT_HIDE", "").split(os.pathsep), environ.get("HOME", "")]
    return [Path(name) for name in (*named, os.path.expanduser("~")) if name]


def check_mounts(mounts: Sequence[Mount], environ: Mapping[str, str]) -> None:
    hidden = [folder.resolve() for folder in private_folders(environ)]
    names = [mount.name for mount in mounts]
    for mount in mounts:
        source = mount.source
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", mount.name) or names.count(mount.name) > 1:
            problem = N_("A mount needs a name of its own, of lower-case letters and digits, unlike {name}.")
        elif not (os.path.isabs(source) and (os.path.isfile(source) or os.path.isdir(source))):
            problem = N_("{source} cannot be mounted: it is not the absolute path of a file or folder.")
        elif mount.in_place and not os.path.isdir(source):
            problem = N_("{source} cannot be mounted at its own path, since it is not a folder.")
        elif any(folder.is_relative_to(os.path.realpath(source)) for folder in hidden):
            problem = N_(
                "{source} cannot be mounted: it holds the project, its results or your home folder, "
                "which no sandbox may see. Move what the sandbox needs to a folder of its own."
            )
        else:
            continue
        raise faults.bad_setting(problem.format(name=repr(mount.name[:100]), source=source[:1000]))


class Archives:
    """Each source, packed with gzip once for all the sandboxes that it is sent to."""

    def __init__(self) -> None:
        # Temporary files with no name. One that is replaced lasts until its uploads are done.
        self._archives: dict[str, IO[bytes]] = {}
        self._packing = asyncio.Lock()

    def look_again(self, mounts: Sequence[Mount]) -> None:
        for mount in mounts:
            self._archives.pop(mount.source, None)

    def close(self) -> None:
        while self._archives:
            self._archives.popitem()[1].close()

    async def archive(self, source: str) -> IO[bytes]:
        async with self._packing:
            if source not in self._archives:
                try:
                    self._archives[source] = await in_thread(lambda: pack(source, gzip=True))
                except OSError as error:
                    message = N_("{source} cannot be packed for the sandbox: {error}")
                    raise faults.bad_setting(message.format(source=source, error=error)) from error
            return self._archives[source]


def pack(source: str, *, gzip: bool) -> IO[bytes]:
    """A folder's entries, or a file under the name that it was given by, as a tar archive. Raises OSError.

    It is a temporary file, so that memory does not grow with the source.
    """
    real = os.path.realpath(source)
    entries = {os.path.basename(source): real}
    if os.path.isdir(real):
        entries = {name: os.path.join(real, name) for name in sorted(os.listdir(real))}
    options: dict[str, Any] = {"mode": "w:gz", "compresslevel": 1} if gzip else {"mode": "w"}
    with contextlib.ExitStack() as undo:
        archive = undo.enter_context(tempfile.TemporaryFile())
        with tarfile.open(fileobj=archive, **options) as tar:
            for name, path in entries.items():
                tar.add(path, name, filter=_for_any_user)
        archive.seek(0)
        undo.pop_all()
    return archive


def _for_any_user(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if entry.isdev() or os.path.basename(entry.name) in _LEFT_OUT:
        return None
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    entry.mode = 0o755 if entry.isdir() or entry.mode & 0o100 else 0o644
    return entry
