"""`proveout check`: a run in which probes stand in for the agents."""

import argparse
import contextlib
import os
import sys

from proveout._cli.check.renderer import CheckRenderer
from proveout._cli.interrupts import Interrupts
from proveout._cli.output.coordinator import Coordinator
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.renderers import JsonRenderer
from proveout._cli.output.terminal import Descriptor
from proveout._cli.run import outcome
from proveout._cli.selecting import valid_text
from proveout_protos.runner_pb2 import CheckOptions, RunOptions


def check(args: argparse.Namespace) -> int:
    interrupts: Interrupts = args.interrupts
    output = Descriptor(1, sys.stdout.encoding, os.environ)
    errors = Descriptor(2, sys.stderr.encoding, os.environ)
    renderer = JsonRenderer() if args.json else CheckRenderer(Invocation(args.words, args.results), output)
    coordinator = Coordinator(renderer, output, errors, interrupts.stop)
    interrupts.terminal_aside = coordinator.set_aside
    options = RunOptions(
        runs=args.runs,
        max_concurrency=args.max_concurrency,
        timeout=args.timeout,
        strict=args.strict,
        check=CheckOptions(
            probes=map(valid_text, args.probe), skip=map(valid_text, args.skip), judge=args.judge
        ),
    )
    with coordinator.ticking(), contextlib.ExitStack() as services:
        result = outcome(args, options, services, coordinator)
        coordinator.finish(result)
    return result.exit_code or int(coordinator.failure is not None)
