"""A mount's source as a tar archive, for providers that copy it."""

import os
import tarfile

# A source's digest passes over these, so a copy of them could be stale.
_LEFT_OUT = (".git", ".proveout")


def add_source(tar: tarfile.TarFile, source: str) -> None:
    """Adds a folder's entries, or a file under the name that it was given by. Raises OSError."""
    real = os.path.realpath(source)
    if os.path.isdir(real):
        for name in sorted(os.listdir(real)):
            tar.add(os.path.join(real, name), name, filter=_for_any_user)
    else:
        tar.add(real, os.path.basename(source), filter=_for_any_user)


def _for_any_user(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if entry.isdev() or os.path.basename(entry.name) in _LEFT_OUT:
        return None
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    entry.mode = 0o755 if entry.isdir() or entry.mode & 0o100 else 0o644
    return entry
