"""`proveout clean`: deletes stored results."""

import argparse
import sys
from pathlib import Path

from proveout._connection import Connection
from proveout._project import load_project
from proveout._text import counted, one_line
from proveout_common.faults import Fault
from proveout_protos.runner_pb2 import CleanRequest, CleanResponse


def clean(args: argparse.Namespace) -> int:
    connection = Connection(load_project(Path.cwd()), args.results)
    if not connection.results.exists():
        print(f"Nothing to delete: there are no results in {one_line(str(connection.results))}.")
        return 0

    def request(*, current_too: bool, dry_run: bool) -> CleanResponse:
        wanted = CleanRequest(all=current_too, older_than=args.older_than, dry_run=dry_run)
        return connection.runner.Clean(wanted)

    with connection:
        if args.all and not (args.yes or args.dry_run):
            doomed = request(current_too=True, dry_run=True)
            current = doomed.attempts - request(current_too=False, dry_run=True).attempts
            if current > 0 and not _confirmed(current):
                print("Nothing was deleted.")
                return 1
        deleted = request(current_too=args.all, dry_run=args.dry_run)

    if deleted.attempts or deleted.blobs:
        amount = f"{counted(deleted.attempts, 'attempt')} and {counted(deleted.blobs, 'stored file')}"
        print(f"{'Would delete' if args.dry_run else 'Deleted'} {amount} ({_size(deleted.bytes)}).")
    else:
        print(
            "Nothing to delete." if args.all else "Nothing to delete. --all deletes the current results too."
        )
    return 0


def _confirmed(current: int) -> bool:
    warning = f"This deletes {counted(current, 'current result')}, which a later run would pay for again."
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise Fault("confirmation-needed", f"{warning} Add --yes to go ahead.")
    print(f"{warning} Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _size(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.0f} {unit}" if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:,.1f} GiB"
