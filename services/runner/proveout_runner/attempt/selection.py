"""Which of the agent's changes a verifier gets."""

import posixpath
import re
import stat
from collections.abc import Mapping
from typing import NamedTuple

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Diff, FileChange
from proveout_protos.worker_pb2 import FillVerifier
from proveout_runner.checks.paths import is_at, may_lie_in

# What tools make by themselves, and no test can need the agent's version of.
_DISPOSABLE = re.compile(
    r"__pycache__|\.(git|hg|svn|gradle|hypothesis|ipynb_checkpoints|npm|turbo|((mypy|pytest|ruff)_|parcel-)?cache)"
)
# From here on, the ledger's list of what it left out may have had no room for another path.
_FULL_LIST = 256 * 1024 - 4096


class Selection(NamedTuple):
    taken: list[FileChange]
    left: list[FileChange]
    # Symlinks by which a hidden file, such as the expected output, would pass for the agent's work.
    stray_links: list[FileChange]


def select(diff: Diff, blobs: Mapping[str, bytes], wanted: FillVerifier, workdir: str) -> Selection:
    _require_whole(diff, wanted)
    selection = Selection([], [], [])
    for file in diff.files:
        if not _is_wanted(file.path, wanted):
            selection.left.append(file)
        elif stat.S_ISLNK(file.mode) and not _stays_in(file, blobs.get(file.sha256, b""), wanted, workdir):
            selection.stray_links.append(file)
        else:
            selection.taken.append(file)
    return selection


def _is_wanted(path: str, wanted: FillVerifier) -> bool:
    return any(is_at(path, one) for one in wanted.paths) and not _is_excluded(path, wanted)


def _is_excluded(path: str, wanted: FillVerifier) -> bool:
    return any(is_at(path, one) for one in wanted.exclude)


def _stays_in(link: FileChange, content: bytes, wanted: FillVerifier, workdir: str) -> bool:
    target = content.decode("utf-8", "backslashreplace")
    # After a name, which may be a link too, the text does not say where ".." leads.
    if target.split("/").count("..") != posixpath.normpath(target).split("/").count(".."):
        return False
    path = posixpath.relpath(posixpath.join(workdir, posixpath.dirname(link.path), target), workdir)
    holds_excluded = any(path == "." or one.startswith(path + "/") for one in wanted.exclude)
    return path.partition("/")[0] != ".." and _is_wanted(path, wanted) and not holds_excluded


def _require_whole(diff: Diff, wanted: FillVerifier) -> None:
    """A verifier that lacked some of the agent's work would fail an agent that did the task."""
    if diff.unavailable:
        message = N_("The verifier cannot get the agent's changes, since their record is not whole.")
        raise Fault("verifier-incomplete", f"{message} {diff.unavailable}")
    if sum(len(path.encode()) for path in diff.left_out) > _FULL_LIST:
        message = N_(
            "The ledger left out more paths than it can list, so the verifier may lack some of the agent's "
            "changes. Under [ledger] in proveout.toml, exclude folders instead of their files."
        )
        raise Fault("verifier-incomplete", message)
    for path in diff.left_out:
        if any(_needs(one, path) for one in wanted.paths) and not _is_excluded(path, wanted):
            message = N_(
                "The verifier cannot get {path}, which the ledger leaves out. "
                "Name it in exclude=, or change what is left out under [ledger] in proveout.toml."
            )
            raise Fault("verifier-incomplete", message.format(path=path))


def _needs(pattern: str, left_out: str) -> bool:
    if may_lie_in(left_out, pattern):
        return True
    if _DISPOSABLE.fullmatch(posixpath.basename(left_out)):
        return False
    if "*" in pattern and "/" not in pattern:
        return True
    # What follows "**" can be in any folder below what precedes it.
    return is_at(left_out, pattern.partition("**")[0].rstrip("/") or ".")
