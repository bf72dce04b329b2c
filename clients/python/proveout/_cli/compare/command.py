"""`proveout compare`: gets a comparison, from the store or by running both sides, and applies the gate."""

import argparse
import os
from pathlib import Path

from proveout._cli.compare.layouts import markdown_lines, terminal_lines
from proveout._cli.compare.report import Report
from proveout._cli.flags import RUNNING_FLAGS
from proveout._cli.following import can_ask, coordinator_for, follow
from proveout._cli.interrupts import INTERRUPTED, Interrupts
from proveout._cli.output.cells import flow, wrapped
from proveout._cli.output.closing import outcome
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.renderers import Renderer, choose_renderer
from proveout._cli.output.terminal import (
    Style,
    look,
    print_json,
    print_lines,
    standard_error,
)
from proveout._client.connection import Connection
from proveout._client.sides import runnable, side_of
from proveout._json.comparison import comparison_object
from proveout._project.arguments import concurrency_fields
from proveout._project.root import Project, load_project
from proveout._sdk.wire import wire_text
from proveout_common.results.shifts import has_regressed, is_partly_stale, lacks_a_graded_side, was_cut_short
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import _
from proveout_protos.model_pb2 import COMPLETION_INTERRUPTED, VERDICT_FAILED
from proveout_protos.runner_pb2 import (
    CompareRequest,
    CompareResponse,
    PairedOptions,
    Progress,
    RunEvent,
    RunOptions,
)
from proveout_protos.worker_pb2 import Selection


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
    comparison, exit_code = _run_pairs(args, project)
    if comparison is None:
        return exit_code
    stopping = comparison.stopping
    _write(comparison, stopping.regressed if stopping.HasField("regressed") else None, args)
    if not comparison.pairs and not exit_code:
        raise Fault("nothing-to-compare", _("Every eval skipped itself, or errored on both sides."))
    return exit_code


def _run_pairs(args: argparse.Namespace, project: Project) -> tuple[CompareResponse | None, int]:
    """Runs both sides in pairs, with progress on standard error, for a comparison and an exit code.

    A fault or an early interrupt leaves no comparison.
    """
    options = _options(args, project.root)
    selection = Selection(evals=map(wire_text, args.eval), tags=map(wire_text, args.tag))
    interrupts: Interrupts = args.interrupts
    errors = standard_error()
    usual = choose_renderer(
        args.output or "auto", Invocation(results=args.results), errors, os.environ, project.root
    )
    coordinator = coordinator_for(_BriefRenderer(usual, errors.style), errors, interrupts)
    comparison: CompareResponse | None = None

    def note(event: RunEvent) -> None:
        nonlocal comparison
        if event.HasField("comparison"):
            comparison = event.comparison

    with coordinator.ticking(), Connection(project, args.results) as connection:
        if interrupts.stopping:
            return None, INTERRUPTED
        run = connection.start_run(selection, options)
        result = follow(connection, run, coordinator, interrupts, note)
        coordinator.finish(result)
    is_empty = result.completion == COMPLETION_INTERRUPTED and not (comparison and comparison.pairs)
    return None if result.HasField("error") or is_empty else comparison, result.exit_code


def _options(args: argparse.Namespace, root: Path) -> RunOptions:
    a, b = (runnable(target, root) for target in args.targets)
    return RunOptions(
        runs=args.runs,
        **concurrency_fields(args.max_concurrency),
        timeout=args.timeout,
        budget=args.budget,
        force=bool(args.force),
        ask=not args.yes and can_ask(args.output),
        paired=PairedOptions(
            a=a, b=b, seed=args.seed, margin=args.margin, regression_margin=args.fail_on_regression
        ),
    )


class _BriefRenderer(Renderer):
    """A run's usual feedback, less the failures and the summary: the report has those that matter."""

    def __init__(self, usual: Renderer, style: Style) -> None:
        self._usual = usual
        self._style = style

    def durable(self, event: RunEvent, columns: int) -> list[str]:
        match event.WhichOneof("event"):
            case "attempt" if event.attempt.verdict == VERDICT_FAILED:
                return []
            case "plan" if any(experiment.to_run for experiment in event.plan.experiments):
                note = _("That is the most: the run stops as soon as it has an answer.")
                return [*self._usual.durable(event, columns), *wrapped(note, columns)]
            case "result" if not event.result.HasField("error"):
                return [*flow(outcome(event.result, self._style), columns, self._style.separator, "  "), ""]
            case "plan" | "attempt" | "warning":
                return self._usual.durable(event, columns)
        return []

    def heartbeat(self, progress: Progress, age: float, silence: float) -> list[str]:
        return self._usual.heartbeat(progress, age, silence)

    def frame(self, progress: Progress, age: float, size: tuple[int, int]) -> list[str]:
        return self._usual.frame(progress, age, size)

    def interrupted(self) -> list[str]:
        return self._usual.interrupted()


def _write(comparison: CompareResponse, regressed: bool | None, args: argparse.Namespace) -> None:
    report = Report(comparison, args.targets, args.fail_on_regression, regressed)
    if args.json:
        print_json(comparison_object(comparison) | {"margin": report.margin, "regressed": regressed})
    elif args.markdown:
        print_lines(markdown_lines(report))
    else:
        print_lines(terminal_lines(report, Invocation(results=args.results), *look()))
