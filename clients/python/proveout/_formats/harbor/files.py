"""The files of a task folder: their text, which of them are sent, and their digests."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from proveout._formats.harbor.task import TaskError
from proveout._project.text import DecodingError, decode
from proveout_common.text.i18n import N_

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_IGNORE_FILE = ".harborignore"
_NOT_DIGESTED = (".git", ".proveout", "__pycache__")
_LARGEST_TEXT = 2**20


def read_text(task: Path, file: Path) -> str:
    name = file.relative_to(task).as_posix()
    if not file.is_file():
        raise lacking(name)
    if file.stat().st_size > _LARGEST_TEXT:
        raise TaskError(N_("{file} is larger than the limit of 1 MiB.").format(file=name))
    try:
        return decode(file.read_bytes()).replace("\r\n", "\n").replace("\r", "\n")
    except DecodingError as error:
        raise TaskError(f"{name}:{error.line}: " + str(error)) from None


def lacking(name: str) -> TaskError:
    return TaskError(N_("It lacks {file}.").format(file=name))


def check_script(task: Path, script: Path) -> None:
    """Refuses a script that cannot start, which would otherwise show only once the agent had been paid."""
    name = script.relative_to(task).as_posix()
    if not script.is_file():
        raise lacking(name)
    if ignored_in(script.parent)(script):
        raise TaskError(N_("{file} is needed, but .harborignore leaves it out.").format(file=name))
    with script.open("rb") as file:
        first = file.readline(4096)
    if (
        b"\r" in first
        or b"\0" in first.removeprefix(b"\x7fELF")[:2]
        or first.startswith((b"\xff\xfe", b"\xfe\xff"))
    ):
        message = N_("{file} cannot run on Linux as it is saved. Save it as UTF-8, with LF line endings.")
        raise TaskError(message.format(file=name))


def check_links(task: Path) -> None:
    """Refuses a link out of the task, whose target would not be in its fingerprint. A build follows none."""
    is_ignored = ignored_in(task)
    for folder, folders, files in os.walk(task):
        for path in (Path(folder, name) for name in folders + files):
            inner = path.relative_to(task)
            is_built = inner.parts[0] == "environment" and len(inner.parts) > 1
            if is_built or not path.is_symlink() or Path(os.path.realpath(path)).is_relative_to(task):
                continue
            if not is_ignored(path):
                message = N_("{file} is a link that leads out of the task's folder.")
                raise TaskError(message.format(file=inner.as_posix()))
        folders[:] = [name for name in folders if not is_ignored(Path(folder, name))]


def ignored_in(top: Path) -> Callable[[Path], bool]:
    """A test of whether the .harborignore files in and below `top` leave a path out. The nearest decides."""
    parsed = functools.cache(functools.partial(_rules, top))

    def is_ignored(path: Path) -> bool:
        if path.name == _IGNORE_FILE:
            return True
        for folder in path.parents[: len(path.relative_to(top).parts)]:
            if (rules := folder / _IGNORE_FILE).is_file():
                name = path.relative_to(folder).as_posix() + ("/" if path.is_dir() else "")
                if (found := parsed(rules).check_file(name)).include is not None:
                    return found.include
        return False

    return is_ignored


def _rules(top: Path, file: Path) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(read_text(top, file).split("\n"))
    except (ValueError, re.error) as error:
        message = N_("{file} cannot be read: {reason}.")
        raise TaskError(message.format(file=file.relative_to(top).as_posix(), reason=error)) from None


def digests(task: Path) -> dict[str, str]:
    """A digest of each thing at the top of the folder, so that a dry run can say which changed."""
    import proveout_core

    names = sorted(name for name in os.listdir(task) if name not in _NOT_DIGESTED)
    found = proveout_core.digest_paths([task / name for name in names])
    labels = (os.fsencode(name).decode("utf-8", "backslashreplace") for name in names)
    return {f"file {label}": digest for label, digest in zip(labels, found, strict=True)}
