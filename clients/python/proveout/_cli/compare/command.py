"""`proveout compare`: asks the runner for a comparison, writes it and applies the regression gate."""

import argparse
from pathlib import Path

from proveout._cli.compare.markdown import markdown_lines
from proveout._cli.compare.report import Report
from proveout._cli.compare.terminal import terminal_lines
from proveout._cli.flags import RUNNING_FLAGS
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.terminal import look, print_json, print_lines
from proveout._client.connection import Connection
from proveout._client.sides import side_of
from proveout._json.comparison import comparison_object
from proveout._project.root import Project, load_project
from proveout._sdk.wire import wire_text
from proveout_common.results.shifts import has_regressed, is_partly_stale, lacks_a_graded_side, was_cut_short
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import _
from proveout_protos.runner_pb2 import CompareRequest, CompareResponse


def compare(args: argparse.Namespace) -> int:
    _refuse_conflicts(args)
    project = load_project(Path.cwd())
    return _by_running(args, project) if args.run else _from_store(args, project)


def _refuse_conflicts(args: argparse.Namespace) -> None:
    if len(args.targets) != 2:
        raise Fault("usage", _("Give the two sides to compare, as in: proveout compare codex@HEAD~1 codex"))
    if args.json and args.markdown:
        raise Fault("usage", _("Give --json or --markdown, not both."))
    if args.run and args.detect is not None:
        raise Fault("usage", _("--detect is for a fixed number of evals. With --run, use --margin."))
    for name in () if args.run else RUNNING_FLAGS:
        if vars(args)[name] not in (None, []):
            flag = "--" + name.replace("_", "-")
            raise Fault("usage", _("{flag} needs {other}.").format(flag=flag, other="--run"))


def _from_store(args: argparse.Namespace, project: Project) -> int:
    a, b = (side_of(target, project.root) for target in args.targets)
    request = CompareRequest(a=a, b=b, evals=map(wire_text, args.eval), detect=args.detect)
    with Connection(project, args.results) as connection:
        comparison = connection.runner.Compare(request)

    margin: float | None = args.fail_on_regression
    regressed = None if margin is None else has_regressed(comparison, margin)
    _write(comparison, regressed, args)
    if not comparison.pairs:
        message = _("No eval has results on both sides in the same version. Run both on the same evals.")
        raise Fault("nothing-to-compare", message)
    if margin is not None and regressed is None:
        raise Fault("no-estimate", _why_no_answer(comparison))
    return 1 if regressed else 0


def _why_no_answer(comparison: CompareResponse) -> str:
    if comparison.a.summary.has_refusals or comparison.b.summary.has_refusals:
        return _("--fail-on-regression needs pass rates. Run the attempts that a regrade refused.")
    if was_cut_short(comparison):
        return _("--fail-on-regression needs pass rates. Run both sides with --no-early-exit.")
    if lacks_a_graded_side(comparison):
        return _("--fail-on-regression needs a graded attempt on each side. `proveout show` has the errors.")
    if is_partly_stale(comparison):
        return _(
            "--fail-on-regression needs whole results, and a side was run only in part. "
            "Run all of it, or name the evals with --eval."
        )
    return _("--fail-on-regression hangs on errors that are not the agent's. Run those attempts again.")


def _by_running(args: argparse.Namespace, project: Project) -> int:
    from proveout._cli.compare.running import run_pairs

    comparison, exit_code = run_pairs(args, project)
    if comparison is None:
        return exit_code
    stopping = comparison.stopping
    _write(comparison, stopping.regressed if stopping.HasField("regressed") else None, args)
    if not comparison.pairs and not exit_code:
        raise Fault("nothing-to-compare", _("Every eval skipped itself, or errored on both sides."))
    return exit_code


def _write(comparison: CompareResponse, regressed: bool | None, args: argparse.Namespace) -> None:
    report = Report(comparison, args.targets, args.fail_on_regression, regressed)
    if args.json:
        print_json(comparison_object(comparison) | {"margin": report.margin, "regressed": regressed})
    elif args.markdown:
        print_lines(markdown_lines(report))
    else:
        print_lines(terminal_lines(report, Invocation(results=args.results), *look()))
