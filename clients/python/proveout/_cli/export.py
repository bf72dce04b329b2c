"""`proveout export`: stored attempts as CSV, JSON Lines or ATIF trajectories."""

import argparse
import csv
import datetime
import itertools
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from proveout._cli.damage import line_unless_lost, unless_lost
from proveout._cli.output.files import destination, safe_cell
from proveout._cli.output.wording import mixes_versions, part_words
from proveout._client.connection import Connection
from proveout._json.atif import trajectory
from proveout._json.attempts import attempt_detail, attempt_line
from proveout._json.values import Line
from proveout._sdk.wire import wire_text
from proveout_common.results.selection import selects
from proveout_common.rpc.faults import Fault
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _, ngettext
from proveout_protos.model_pb2 import Attempt
from proveout_protos.runner_pb2 import GetAttemptRequest, ListAttemptsRequest
from proveout_protos.runner_pb2_grpc import RunnerStub
from proveout_protos.views_pb2 import ViewRequest
from proveout_protos.worker_pb2 import Selection

_SUFFIXES = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
# Fields of an attempt's line, where a dot leads into an object. A column for each score follows.
_COLUMNS = (
    *("experiment", "eval", "attempt", "locator", "verdict", "score", "duration"),
    *("cost", "cost_is_partial", "judge_cost"),
    *("usage.input", "usage.cache_read", "usage.cache_write", "usage.output", "usage.reasoning"),
    *("failed_check.name", "failed_check.expected", "failed_check.seen"),
    *("error.code", "error.owner", "error.phase", "error.message"),
    *("skip_reason", "model", "agent_version", "run", "reused", "started_at"),
    *("regraded_from", "original_cost"),
)


def export(args: argparse.Namespace) -> int:
    chosen = _format(args)
    _refuse_conflicts(args)
    with Connection.here(args.results) as connection:
        runner, written = connection.runner, itertools.count()
        attempts = _selected(runner, args)
        if chosen == "atif":
            lines = _trajectories(runner, attempts)
        else:
            lines = (_with_evidence(runner, one) if args.evidence else attempt_line(one) for one in attempts)
        counted = (line for line, _number in zip(lines, written, strict=False))
        if chosen == "atif" and _is_folder(args.out):
            _write_files(counted, args.out)
        else:
            with destination(args.out, is_csv=chosen == "csv") as out:
                if chosen == "csv":
                    _write_csv(counted, out)
                elif chosen == "atif" and (args.out or "").lower().endswith(".json"):
                    _write_one(counted, out)
                else:
                    out.writelines(json.dumps(line, allow_nan=False) + "\n" for line in counted)
    if args.out not in (None, "-"):
        count = next(written)
        text = ngettext("Wrote {count} attempt to {file}.", "Wrote {count} attempts to {file}.", count)
        print(text.format(count=f"{count:,}", file=one_line(args.out)), file=sys.stderr)
    return 0


def _format(args: argparse.Namespace) -> str:
    by_name = _SUFFIXES.get(os.path.splitext(args.out or "")[1].lower())
    chosen: str = args.format or by_name or ("jsonl" if args.evidence else "csv")
    if args.evidence and chosen == "csv":
        raise Fault("usage", _("CSV has no room for evidence. Use --format jsonl."))
    if args.evidence and chosen == "atif":
        raise Fault("usage", _("A trajectory has no room for other evidence. Leave out --evidence."))
    return chosen


def _refuse_conflicts(args: argparse.Namespace) -> None:
    locators = [target for target in args.targets if target.startswith("@")]
    if locators and (len(locators) < len(args.targets) or args.exp or args.history or args.run):
        message = _("A locator names one attempt, so it cannot go with eval ids, --exp, --run or --history.")
        raise Fault("usage", message)
    if args.run and args.history:
        raise Fault("usage", _("Give --run or --history, not both."))


def _selected(runner: RunnerStub, args: argparse.Namespace) -> Iterable[Attempt]:
    targets = [wire_text(target) for target in args.targets]
    if targets and targets[0].startswith("@"):
        return [
            runner.GetAttempt(GetAttemptRequest(locator=each, without_evidence=True)).attempt
            for each in dict.fromkeys(targets)
        ]
    request = ListAttemptsRequest(selection=Selection(experiments=map(wire_text, args.exp), evals=targets))
    if args.run:
        request.run = wire_text(args.run)
    elif args.history:
        request.history = True
    return _listed(runner, request)


def _listed(runner: RunnerStub, request: ListAttemptsRequest) -> Iterator[Attempt]:
    """Yields the selected attempts, then refuses any name that selected none, so that no file is written."""
    experiments, evals = list(request.selection.experiments), list(request.selection.evals)
    found = False
    for response in runner.ListAttempts(request):
        for attempt in response.attempts:
            found = True
            experiments = [name for name in experiments if not selects([name], attempt.experiment)]
            evals = [name for name in evals if not selects([name], attempt.eval)]
            yield attempt
        for summary in response.experiments:
            if summary.outdated:
                text = mixes_versions(summary.id, summary.outdated, part_words(summary.outdated_parts))
                print(one_line(text), file=sys.stderr)
    if request.run and not found:
        message = _("The run {run} has no such results. `proveout runs` lists the runs.")
        raise Fault("nothing-selected", message.format(run=request.run))
    if unmatched := experiments + evals:
        message = _("There are no such results for {names}. `proveout show` lists what is stored.")
        raise Fault("nothing-selected", message.format(names=", ".join(unmatched)))
    if not found:
        raise Fault("nothing-selected", _("There are no results yet. `proveout run` makes some."))


def _with_evidence(runner: RunnerStub, attempt: Attempt) -> Line:
    def read(locator: str) -> Line:
        return attempt_detail(attempt, runner.GetAttempt(GetAttemptRequest(locator=locator)).evidence)

    return line_unless_lost(attempt, read)


def _write_csv(lines: Iterable[Line], out: TextIO) -> None:
    """Writes CSV that is safe to open in a spreadsheet.

    The header needs the name of every score, so the rows wait in a temporary file.
    """
    names: set[str] = set()
    with tempfile.TemporaryFile("w+", encoding="ascii") as spool:
        for line in lines:
            names.update(line["scores"])
            spool.write(json.dumps([_row(line), line["scores"]]) + "\n")
        spool.seek(0)
        writer, columns = csv.writer(out), sorted(names)
        writer.writerow([*_COLUMNS, *(safe_cell(f"scores.{name}") for name in columns)])
        writer.writerows([*row, *map(scores.get, columns)] for row, scores in map(json.loads, spool))


def _row(line: Line) -> list[object]:
    started = datetime.datetime.fromtimestamp(line["started_at"], datetime.UTC)
    line = line | {"started_at": started.isoformat(timespec="milliseconds").replace("+00:00", "Z")}
    return [safe_cell(_value(line, column)) for column in _COLUMNS]


def _value(found: Any, column: str) -> object:
    for key in column.split("."):
        found = found and found[key]
    return found


def _trajectories(runner: RunnerStub, attempts: Iterable[Attempt]) -> Iterator[Line]:
    """Fetches each attempt's trajectory. Attempts that have none are counted on standard error."""
    made = lacking = 0
    lost, views = None, ViewRequest(transcript=True)
    for attempt in attempts:
        found = unless_lost(
            attempt.locator,
            lambda locator: runner.GetAttempt(GetAttemptRequest(locator=locator, views=views)),
        )
        if isinstance(found, Fault):
            lost = found
        elif one := trajectory(attempt, found.evidence, found.views.transcript):
            made += 1
            yield one
        else:
            lacking += 1
    if lost and not made:
        raise lost
    if lacking:
        text = ngettext(
            "{count} attempt sent its agent no message, and so has no trajectory.",
            "{count} attempts sent their agent no message, and so have no trajectory.",
            lacking,
        ).format(count=f"{lacking:,}")
        if not made:
            raise Fault("nothing-selected", text)
        print(text, file=sys.stderr)


def _is_folder(name: str | None) -> bool:
    """Whether `--out` means a folder: any name but that of a JSON or JSON Lines file, a device or a pipe."""
    if name is None or name == "-":
        return False
    if os.path.exists(name):
        return os.path.isdir(name)
    return not name.lower().endswith((".json", ".jsonl", ".ndjson"))


def _write_files(all_of_them: Iterable[Line], folder: str) -> None:
    for one in all_of_them:
        with destination(os.path.join(folder, f"{os.path.basename(one['session_id'])}.json")) as out:
            _write_one([one], out)


def _write_one(only: Iterable[Line], out: TextIO) -> None:
    """Writes a trajectory as a document of its own. Refuses more than one."""
    first, *others = itertools.islice(only, 2)
    if others:
        message = _(
            "A .json file holds one trajectory. Name one attempt, or give --out a folder or a .jsonl file."
        )
        raise Fault("usage", message)
    out.write(json.dumps(first, allow_nan=False, indent=2) + "\n")
