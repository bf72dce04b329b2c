"""`proveout list`: a project's experiments and evals."""

import argparse
from collections import defaultdict
from collections.abc import Iterator

from proveout._cli.following import selection_of
from proveout._cli.output.cells import clip, table
from proveout._cli.output.terminal import Style, look, print_json, print_lines
from proveout._cli.output.wording import eval_count, experiment_count, extent
from proveout._client.connection import Connection
from proveout._json.values import Line, source_object
from proveout_common.text.display import one_line, place
from proveout_common.text.i18n import _
from proveout_protos.runner_pb2 import DiscoverResponse, EvalListing


def list_project(args: argparse.Namespace) -> int:
    with Connection.here(args.results) as connection:
        found = connection.discover(selection_of(args))
    if args.json:
        print_json(_document(found))
    else:
        style, columns = look()
        print_lines(clip(line, columns, style.ellipsis) for line in _lines(found, style))
    return 0


def _document(found: DiscoverResponse) -> Line:
    return {
        "experiments": [
            {
                "id": each.id,
                "agent": each.agent,
                "model": each.model or None,
                "sandbox": each.sandbox.provider or None,
                "runs": each.runs,
                "evals": each.evals,
                "description": each.description or None,
            }
            for each in found.experiments
        ],
        "evals": [
            {
                "id": each.id,
                "function": each.function,
                "tags": list(each.tags),
                "source": source_object(each.source),
            }
            for each in found.evals
        ],
    }


def _lines(found: DiscoverResponse, style: Style) -> Iterator[str]:
    yield style.paint("bold", experiment_count(len(found.experiments)))
    yield from table(
        [
            [
                one_line(each.id),
                _("agent {name}").format(name=one_line(each.agent)),
                one_line(each.model),
                _("{provider} sandbox").format(provider=one_line(each.sandbox.provider))
                if each.sandbox.provider
                else "",
                extent(each.evals, each.runs, style),
                style.paint("dim", one_line(each.description)),
            ]
            for each in found.experiments
        ],
        indent="  ",
    )
    functions: defaultdict[str, list[EvalListing]] = defaultdict(list)
    for each in found.evals:
        functions[each.function].append(each)
    yield ""
    yield style.paint("bold", eval_count(len(found.evals)))
    yield from table([_folded(evals, style) for evals in functions.values()], indent="  ")
    if not found.experiments and not found.evals:
        yield from ("", _("`proveout init` writes an example of each."))


def _folded(evals: list[EvalListing], style: Style) -> list[str]:
    first = evals[0]
    return [
        one_line(first.function + "/" if len(evals) > 1 else first.id),
        _("{count:,} cases").format(count=len(evals)) if len(evals) > 1 else "",
        style.paint("active", one_line(", ".join(first.tags))),
        style.paint("dim", place(first.source)),
    ]
