"""Where an export goes."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import _


@contextlib.contextmanager
def destination(name: str | None, *, is_csv: bool = False) -> Iterator[TextIO]:
    """UTF-8, whatever the locale. A file is replaced in one step, and only if the block ends well."""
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
