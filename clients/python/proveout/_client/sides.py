"""Reads the sides of a comparison as users write them: EXPERIMENT, EXPERIMENT@RUN or EXPERIMENT@REVISION."""

import os
import re
import subprocess
from pathlib import Path

import grpc

from proveout._sdk.wire import wire_text
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.runner_pb2 import Side

_RUN = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
_HASH = re.compile(r"[0-9a-fA-F]{4,64}")
_GIT_PATIENCE = 30


def side_of(text: str, root: Path) -> Side:
    """The side that a text names. Raises Fault if it names none."""
    experiment, at = _split(text, root)
    if not experiment:
        message = N_("{side} names no experiment. Write a side as in codex, codex@HEAD~1 or codex@RUN.")
        raise _wrong("usage", message.format(side=repr(text)))
    side = Side(experiment=wire_text(experiment))
    if at == "":
        raise _wrong("usage", N_('A run or a git revision must follow the "@" of {side}.').format(side=text))
    if at is not None and _RUN.fullmatch(at):
        side.run = at
    elif at is not None:
        side.commit = _commit(at, root)
    return side


def runnable(text: str, root: Path) -> str:
    if _split(text, root)[1] is not None:
        message = N_(
            "--run runs experiments as they are now, so a side cannot be {side}. "
            "Copy the earlier version to an experiment of its own, or compare without --run."
        )
        raise _wrong("usage", message.format(side=text))
    return side_of(text, root).experiment


def _split(text: str, root: Path) -> tuple[str, str | None]:
    """The experiment and what follows its "@" (the first, unless its file's name has one)."""
    ends = [index for index, character in enumerate(text) if character == "@"] + [len(text)]
    named = (end for end in reversed(ends) if os.path.isfile(f"{root}/experiments/{text[:end]}.py"))
    end = next(named, ends[0])
    return text[:end], text[end + 1 :] if end < len(text) else None


def _commit(revision: str, root: Path) -> str:
    # In two steps, since in a revision such as ":/text" a suffix would become part of the text.
    if (found := _parsed(revision, root)) and (commit := _parsed(f"{found}^{{commit}}", root)):
        return commit
    # The store may know a commit that this clone does not, as in a shallow one.
    if _HASH.fullmatch(revision):
        return revision
    message = N_(
        "{revision} is neither a run nor a git revision of this project. `proveout runs` lists both."
    )
    raise _wrong("revision-not-found", message.format(revision=revision))


def _parsed(revision: str, root: Path) -> str | None:
    if revision.startswith("-"):
        return None
    command = ["git", "rev-parse", "--verify", "--quiet", revision]
    try:
        done = subprocess.run(
            command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_PATIENCE
        )
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    found = done.stdout.decode("ascii", "replace").strip()
    return found if done.returncode == 0 and _HASH.fullmatch(found) else None


def _wrong(code: str, message: str) -> Fault:
    return Fault(code, message, status=grpc.StatusCode.INVALID_ARGUMENT)
