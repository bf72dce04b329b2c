"""`proveout init`: copies the starter project."""

import argparse
import os
import shlex
from pathlib import Path

from proveout._text import one_line
from proveout_common.faults import Fault

_STARTER = Path(__file__).parent / "starter"
# A suffix keeps the starter's modules from being taken for part of this package.
_SUFFIX = ".txt"


def init(args: argparse.Namespace) -> int:
    folder = Path(args.targets[0] if args.targets else ".")
    for source in sorted(_STARTER.rglob(f"*{_SUFFIX}")):
        path = folder / source.relative_to(_STARTER).with_suffix("")
        wrote = _write_new(path, source.read_bytes())
        print(f"wrote {one_line(str(path))}" if wrote else f"kept  {one_line(str(path))} (it exists)")
    print("\nNext:")
    if folder.resolve() != Path.cwd():
        destination = f"./{folder}" if str(folder).startswith("-") else str(folder)
        print(f"  cd {one_line(shlex.quote(destination))}")
    print("  proveout run     # needs no key and no Docker")
    print("  proveout show    # see each eval's results")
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
        reason = (
            "a file is in the way of its folder" if isinstance(error, FileExistsError) else error.strerror
        )
        raise Fault("init-failed", f"{path} cannot be written: {reason}.") from None
    return True
