"""`proveout clean`: deletes stored results."""

import argparse
import sys

from proveout._client.connection import Connection
from proveout_common.rpc.faults import Fault
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _, ngettext
from proveout_protos.runner_pb2 import CleanRequest, CleanResponse


def clean(args: argparse.Namespace) -> int:
    connection = Connection.here(args.results)
    if connection.has_no_store:
        folder = one_line(str(connection.results))
        print(_("Nothing to delete: there are no results in {folder}.").format(folder=folder))
        return 0

    def request(*, current_too: bool, dry_run: bool) -> CleanResponse:
        wanted = CleanRequest(all=current_too, older_than=args.older_than, dry_run=dry_run)
        return connection.runner.Clean(wanted)

    with connection:
        if args.all and not (args.yes or args.dry_run):
            doomed = request(current_too=True, dry_run=True)
            current = doomed.attempts - request(current_too=False, dry_run=True).attempts
            if current > 0 and not _confirmed(current):
                print(_("Nothing was deleted."))
                return 1
        deleted = request(current_too=args.all, dry_run=args.dry_run)

    if deleted.attempts or deleted.blobs or deleted.answers:
        print(_account(deleted, dry_run=args.dry_run))
    elif args.all:
        print(_("Nothing to delete."))
    else:
        print(_("Nothing to delete. --all deletes the current results too."))
    return 0


def _account(deleted: CleanResponse, *, dry_run: bool) -> str:
    attempts = ngettext("{count:,} attempt", "{count:,} attempts", deleted.attempts)
    files = ngettext("{count:,} stored file", "{count:,} stored files", deleted.blobs)
    if deleted.answers:
        answers = ngettext("{count:,} model answer", "{count:,} model answers", deleted.answers)
        attempts = _(", ").join([attempts, answers.format(count=deleted.answers)])
    text = _("Deleted {attempts} and {files} ({size}).")
    if dry_run:
        text = _("Would delete {attempts} and {files} ({size}).")
    return text.format(
        attempts=attempts.format(count=deleted.attempts),
        files=files.format(count=deleted.blobs),
        size=_size(deleted.bytes),
    )


def _confirmed(current: int) -> bool:
    warning = ngettext(
        "This deletes {count:,} current result, which a later run would pay for again.",
        "This deletes {count:,} current results, which a later run would pay for again.",
        current,
    ).format(count=current)
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise Fault("confirmation-needed", _("{warning} Add --yes to go ahead.").format(warning=warning))
    print(_("{warning} Go ahead? [y/N] ").format(warning=warning), end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _size(size: float) -> str:
    if size < 1024:
        return _("{count:.0f} bytes").format(count=size)
    for unit in ("KiB", "MiB"):
        size /= 1024
        if size < 1024:
            return f"{size:.1f} {unit}"
    return f"{size / 1024:,.1f} GiB"
