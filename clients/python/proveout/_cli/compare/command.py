"""`proveout compare`: asks the runner for a comparison, writes it and applies the regression gate."""

import argparse
from pathlib import Path

from proveout._cli.compare.markdown import markdown_lines
from proveout._cli.compare.report import Report
from proveout._cli.compare.terminal import terminal_lines
from proveout._cli.printing import look, print_json, print_lines
from proveout._connection import Connection
from proveout._feedback.invocation import Invocation
from proveout._json_comparison import comparison_object
from proveout._project import load_project
from proveout._sdk.wire import wire_text
from proveout._sides import side_of
from proveout_common.faults import Fault
from proveout_common.i18n import _
from proveout_protos.runner_pb2 import CompareRequest


def compare(args: argparse.Namespace) -> int:
    if len(args.targets) != 2:
        raise Fault("usage", _("Give the two sides to compare, as in: proveout compare codex@HEAD~1 codex"))
    if args.json and args.markdown:
        raise Fault("usage", _("Give --json or --markdown, not both."))
    project = load_project(Path.cwd())
    a, b = (side_of(target, project.root) for target in args.targets)
    request = CompareRequest(a=a, b=b, evals=map(wire_text, args.eval), detect=args.detect)
    with Connection(project, args.results) as connection:
        comparison = connection.runner.Compare(request)

    margin: float | None = args.fail_on_regression
    regressed = comparison.interval[1] < -margin if margin is not None and comparison.interval else None
    report = Report(comparison, args.targets, margin, regressed)
    if args.json:
        print_json(comparison_object(comparison) | {"margin": margin, "regressed": regressed})
    elif args.markdown:
        print_lines(markdown_lines(report))
    else:
        print_lines(terminal_lines(report, Invocation(results=args.results), *look()))

    if not comparison.pairs:
        message = _("No eval has results on both sides in the same version. Run both on the same evals.")
        raise Fault("nothing-to-compare", message)
    if margin is not None and regressed is None:
        message = _("--fail-on-regression needs pass rates. Run both sides with --no-early-exit.")
        raise Fault("no-estimate", message)
    return 1 if regressed else 0
