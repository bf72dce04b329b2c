"""`proveout compare --run`: starts a paired run, and shows its progress on standard error."""

import argparse
import os
import sys
from pathlib import Path

from proveout._cli.asking import can_ask
from proveout._cli.following import follow
from proveout._cli.interrupts import INTERRUPTED, Interrupts
from proveout._cli.output.cells import flow, wrapped
from proveout._cli.output.closing import outcome
from proveout._cli.output.coordinator import Coordinator
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.renderers import Renderer, choose_renderer
from proveout._cli.output.terminal import Descriptor, Style
from proveout._client.connection import Connection
from proveout._client.sides import runnable
from proveout._project.root import Project
from proveout._sdk.wire import wire_text
from proveout_common.text.i18n import _
from proveout_protos.model_pb2 import COMPLETION_INTERRUPTED, VERDICT_FAILED
from proveout_protos.runner_pb2 import CompareResponse, PairedOptions, Progress, RunEvent, RunOptions
from proveout_protos.worker_pb2 import Selection


def run_pairs(args: argparse.Namespace, project: Project) -> tuple[CompareResponse | None, int]:
    """The comparison, unless a fault or an early interrupt left none, and the exit code."""
    options = _options(args, project.root)
    selection = Selection(evals=map(wire_text, args.eval), tags=map(wire_text, args.tag))
    interrupts: Interrupts = args.interrupts
    errors = Descriptor(2, sys.stderr.encoding, os.environ)
    usual = choose_renderer(
        args.output or "auto", Invocation(results=args.results), errors, os.environ, project.root
    )
    coordinator = Coordinator(_Sparing(usual, errors.style), errors, errors, interrupts.stop)
    interrupts.terminal_aside = coordinator.set_aside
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
        max_concurrency=args.max_concurrency,
        timeout=args.timeout,
        budget=args.budget,
        force=bool(args.force),
        ask=not args.yes and can_ask(args.output),
        paired=PairedOptions(
            a=a, b=b, seed=args.seed, margin=args.margin, regression_margin=args.fail_on_regression
        ),
    )


class _Sparing(Renderer):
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
