"""Writes the files that a command is asked for: whole or not at all, and safe to open in a spreadsheet."""

import contextlib
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from proveout_common.rpc.faults import Fault
from proveout_common.text.display import plain
from proveout_common.text.i18n import _

# What a spreadsheet takes for the start of a formula, in its full-width forms too.
_FORMULA = re.compile(r"[\t\n]|[\s\ufeff\u200b]*[=+\-@＝＋－＠]")


@contextlib.contextmanager
def destination(name: str | None, *, is_csv: bool = False) -> Iterator[TextIO]:
    """Opens the named file, or standard output for None and "-", for UTF-8. Raises Fault."""
    if name is None or name == "-":
        with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as out:
            yield out
        return
    try:
        with writing(name) as out:
            if is_csv and not _is_special(name):
                # Without the mark, Excel takes UTF-8 for the locale's encoding.
                out.write("\ufeff")
            yield out
    except OSError as error:
        message = _("{file} cannot be written: {reason}.").format(file=name, reason=error.strerror)
        raise Fault("output-failed", message) from error


@contextlib.contextmanager
def writing(name: str) -> Iterator[TextIO]:
    """Opens a file that replaces the named one in one step, if the block ends well. Raises OSError."""
    if _is_special(name):
        with open(name, "w", encoding="utf-8", newline="") as out:
            yield out
        return
    path = Path(os.path.realpath(name))
    draft = _draft_beside(path)
    try:
        with open(draft, "x", encoding="utf-8", newline="") as out:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            yield out
            out.flush()
            os.fsync(out.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(name: str) -> None:
    """Raises OSError if `writing` could not start, and changes no file."""
    if not _is_special(name):
        draft = _draft_beside(Path(os.path.realpath(name)))
        draft.touch()
        draft.unlink()
    elif not Path(name).is_fifo():
        open(name, "wb").close()


def _is_special(name: str) -> bool:
    """Whether it is a device, a pipe or a folder, which is never replaced. A bad path raises OSError."""
    try:
        return name.endswith("/") or not stat.S_ISREG(os.stat(name).st_mode)
    except FileNotFoundError:
        return False


def _draft_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".proveout-{os.urandom(6).hex()}.tmp")


def safe_cell(value: object) -> object:
    """A value as a CSV cell that no spreadsheet takes for a formula."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, str):
        return value
    text = plain(value)
    return f"'{text}" if _FORMULA.match(text) else text
