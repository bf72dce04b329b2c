"""`proveout run` and `regrade`: starts a run, shows it, and writes its JUnit report."""

import argparse
import contextlib
import os
from pathlib import Path

from proveout._cli.following import can_ask, coordinator_for, faulted, start_and_follow
from proveout._cli.interrupts import Interrupts
from proveout._cli.output.invocation import Invocation, flag_words
from proveout._cli.output.junit import JunitReport
from proveout._cli.output.renderers import choose_renderer
from proveout._cli.output.terminal import standard_output
from proveout._project.arguments import concurrency_fields
from proveout._project.root import find_root
from proveout_common.text.i18n import _
from proveout_protos.model_pb2 import Error, Verdict
from proveout_protos.runner_pb2 import KeepSandbox, RegradeOptions, RunEvent, RunOptions


def run(args: argparse.Namespace) -> int:
    interrupts: Interrupts = args.interrupts
    output = standard_output()
    scope = [*args.targets, *flag_words(args, "tag", "runs", "timeout", "strict")]
    invocation = Invocation(args.words, args.results, args.dry_run, args.verb, scope)
    mode = "json" if args.json else args.output
    renderer = choose_renderer(mode, invocation, output, os.environ, find_root(Path.cwd()))
    coordinator = coordinator_for(renderer, output, interrupts)
    junit: JunitReport | None = None

    def note(event: RunEvent) -> None:
        if junit is not None and event.HasField("attempt"):
            junit.add(event.attempt)

    # The summary comes before the services close, so nobody waits for that to read it.
    with coordinator.ticking(), contextlib.ExitStack() as services:
        try:
            junit = JunitReport(Path(args.junit)) if args.junit and not args.dry_run else None
        except OSError as error:
            message = _("The JUnit report {path!r} cannot be written: {reason}. Nothing was run.")
            message = message.format(path=args.junit, reason=error.strerror)
            result = faulted(Error(code="junit-unwritable", message=message), 1)
        else:
            result = start_and_follow(args, _options(args), services, coordinator, note)
        problems = []
        if junit is not None:
            try:
                junit.write(result)
            except OSError as error:
                message = _("The JUnit report {path!r} cannot be written: {reason}.")
                problems.append(message.format(path=args.junit, reason=error.strerror))
                result.exit_code = result.exit_code or 1
        coordinator.finish(result, problems)

    if coordinator.failure is not None and not interrupts.signalled:
        return 2 if result.exit_code == 2 else 1
    return result.exit_code


def _options(args: argparse.Namespace) -> RunOptions:
    return RunOptions(
        runs=args.runs,
        **concurrency_fields(args.max_concurrency),
        timeout=args.timeout,
        budget=args.budget,
        force=args.force,
        ask=not args.yes and can_ask(args.output),
        rerun=[Verdict.Value(f"VERDICT_{name.upper()}") for name in args.rerun],
        dry_run=args.dry_run,
        strict=args.strict,
        early_exit=args.early_exit,
        keep_sandbox=KeepSandbox.Value(f"KEEP_SANDBOX_{args.keep_sandbox or 'unspecified'}".upper()),
        min_pass_rate=args.min_pass_rate,
        allow_failures=args.allow_failures,
        group=os.fsencode(args.group or "").decode(errors="replace"),
        regrade=RegradeOptions() if args.regrade else None,
    )
