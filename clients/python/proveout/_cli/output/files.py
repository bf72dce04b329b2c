"""Writes the files that a command is asked for: whole or not at all, and safe to open in a spreadsheet."""

import contextlib
import os
import re
import shutil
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
    """Opens the named file, or standard output for None and "-", to write UTF-8 whatever the locale.

    A file is replaced in one step, and only if the block ends well.
    """
    if name is None or name == "-":
        with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as out:
            yield out
        return
    try:
        # A device or a pipe must be written to, not replaced.
        in_place = name.endswith("/") or (os.path.exists(name) and not os.path.isfile(name))
        with open(name, "w", encoding="utf-8", newline="") if in_place else _replacing(name) as out:
            if is_csv and not in_place:
                # Without the mark, Excel takes UTF-8 for the locale's encoding.
                out.write("\ufeff")
            yield out
    except OSError as error:
        message = _("{file} cannot be written: {reason}.").format(file=name, reason=error.strerror)
        raise Fault("output-failed", message) from error


@contextlib.contextmanager
def _replacing(name: str) -> Iterator[TextIO]:
    path = Path(os.path.realpath(name))
    draft = path.with_name(f".proveout-{os.urandom(6).hex()}.tmp")
    path.parent.mkdir(parents=True, exist_ok=True)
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


def safe_cell(value: object) -> object:
    """A value as a CSV cell that no spreadsheet takes for a formula."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, str):
        return value
    text = plain(value)
    return f"'{text}" if _FORMULA.match(text) else text
