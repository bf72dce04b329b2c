"""`proveout init`: copies the starter project."""

import argparse
import os
import shlex
from pathlib import Path

from proveout_common.rpc.faults import Fault
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _

_STARTER = Path(__file__).parent / "starter"
# A suffix keeps the starter's modules from being taken for part of this package.
_SUFFIX = ".txt"


def init(args: argparse.Namespace) -> int:
    folder = Path(args.targets[0] if args.targets else ".")
    for source in sorted(_STARTER.rglob(f"*{_SUFFIX}")):
        path = folder / source.relative_to(_STARTER).with_suffix("")
        wrote = _write_new(path, source.read_bytes())
        text = _("wrote {path}") if wrote else _("kept  {path} (it exists)")
        print(text.format(path=one_line(str(path))))
    print("\n" + _("Next:"))
    if folder.resolve() != Path.cwd():
        destination = f"./{folder}" if str(folder).startswith("-") else str(folder)
        print(f"  cd {one_line(shlex.quote(destination))}")
    print("  proveout run     #", _("needs no key and no Docker"))
    print("  proveout show    #", _("see each eval's results"))
    return 0


def _write_new(path: Path, content: bytes) -> bool:
    if os.path.lexists(path):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "xb") as file:
            try:
                file.write(content)
                file.flush()
            except OSError:
                # Half a file would be kept by the next try.
                path.unlink()
                raise
    except OSError as error:
        text = _("{path} cannot be written: {reason}.")
        if isinstance(error, FileExistsError):
            text = _("{path} cannot be written: a file is in the way of its folder.")
        raise Fault("init-failed", text.format(path=path, reason=error.strerror)) from None
    return True
