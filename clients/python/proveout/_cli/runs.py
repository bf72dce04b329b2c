"""`proveout runs`: the stored runs, with the ids and commits that `compare` takes."""

import argparse
from collections.abc import Iterator, Sequence

from proveout._cli.output.cells import clip, titled_table
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.terminal import look, print_json, print_lines
from proveout._cli.output.wording import with_errored
from proveout._client.connection import Connection
from proveout._json.runs import run_object
from proveout_common.text.display import one_line, percent
from proveout_common.text.i18n import _
from proveout_protos import model_pb2 as model
from proveout_protos.runner_pb2 import ListRunsRequest, RunRecord

_SHORT_HASH = 8


def list_runs(args: argparse.Namespace) -> int:
    with Connection.here(args.results) as connection:
        records = connection.runner.ListRuns(ListRunsRequest(limit=args.limit + 1)).runs
    shown, invocation = records[: args.limit], Invocation(results=args.results)
    if args.json:
        for record in shown:
            print_json(run_object(record))
    elif not records:
        print_lines(
            [
                _("There are no runs yet. To make one, type: {command}").format(
                    command=invocation.command("run")
                )
            ]
        )
    else:
        style, width = look()
        titles = (_("run (UTC)"), _("commit"), _("state"), _("pass rates"))
        lines = titled_table([titles, *map(_row, shown)], style)
        print_lines(clip(line, width, style.ellipsis) for line in lines)
        if len(records) > len(shown):
            print_lines([_("There are older runs. --limit lists more.")])
        print_lines(_next_step(shown, invocation))
    return 0


def _row(record: RunRecord) -> list[str]:
    commit = one_line(record.commit[:_SHORT_HASH]) or "-"
    states: dict[int, str] = {
        model.COMPLETION_COMPLETE: _("complete"),
        model.COMPLETION_INCOMPLETE: _("incomplete"),
        model.COMPLETION_INTERRUPTED: _("interrupted"),
        model.COMPLETION_FAULTED: _("faulted"),
    }
    return [
        record.id,
        _("{commit} (dirty)").format(commit=commit) if record.dirty else commit,
        states.get(record.result.completion) or _("running or killed"),
        ", ".join(map(_rate, record.result.experiments)),
    ]


def _rate(summary: model.ExperimentSummary) -> str:
    rate = f"{one_line(summary.id)} {percent(summary.pass_rate) if summary.interval else '-'}"
    return with_errored(rate, summary.errored)


def _next_step(records: Sequence[RunRecord], invocation: Invocation) -> Iterator[str]:
    """A comparison of the first experiment that two of the runs have."""
    newer: dict[str, str] = {}
    for record in records:
        for name in (summary.id for summary in record.result.experiments if summary.evals):
            if newer.setdefault(name, record.id) != record.id:
                command = invocation.command("compare", f"{name}@{record.id}", f"{name}@{newer[name]}")
                yield from ("", _("To compare two, type: {command}").format(command=command))
                return
