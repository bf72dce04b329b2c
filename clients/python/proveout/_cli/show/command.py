"""Works out what `show` was asked for, reads it from the runner and writes it."""

import argparse
import itertools
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from proveout._cli.show.attempt import attempt_page
from proveout._cli.show.listing import attempts_page, evals_page
from proveout._cli.show.page import Page
from proveout._cli.show.patch import write_patch
from proveout._cli.show.results import Results
from proveout._cli.show.selection import refuse_unless_stored
from proveout._connection import Connection
from proveout._feedback.invocation import Invocation
from proveout._feedback.terminal import Descriptor
from proveout._json import Line, attempt_line
from proveout._json_detail import attempt_detail
from proveout._project import load_project
from proveout._text import one_line
from proveout_common.faults import Fault
from proveout_protos.model_pb2 import Attempt
from proveout_protos.worker_pb2 import Selection


def show(args: argparse.Namespace) -> int:
    targets = [os.fsencode(target).decode("utf-8", "replace") for target in args.targets]
    experiments = [os.fsencode(each).decode("utf-8", "replace") for each in args.exp]
    locators = [target for target in targets if target.startswith("@")]
    _refuse_conflicts(args, targets, locators)
    out = Descriptor(sys.stdout.fileno(), sys.stdout.encoding, os.environ)
    connection = Connection(load_project(Path.cwd()), args.results)
    if not connection.results.exists():
        return _say_empty(args, connection.results, out)
    with connection:
        results = Results(connection.runner)
        if locators:
            return _show_attempts(locators, args, results, out)
        selection = Selection(experiments=experiments, evals=targets)
        if not results.has_any(Selection()):
            return _say_empty(args, connection.results, out)
        refuse_unless_stored(selection, results)
        attempts = results.attempts(selection, history=args.history)
        first = list(itertools.islice(attempts, 2))
        if args.diff or (len(first) == 1 and targets and not args.json and not args.history):
            return _show_attempts([_only(first)], args, results, out)
        _show_list(itertools.chain(first, attempts), args, results, out)
        return 0


def _refuse_conflicts(args: argparse.Namespace, targets: list[str], locators: list[str]) -> None:
    if locators and (len(locators) < len(targets) or args.exp or args.history):
        raise Fault(
            "usage", "A locator names one attempt, so it cannot go with eval ids, --exp or --history."
        )
    if args.diff and args.json:
        raise Fault("usage", "--diff writes a patch, so it cannot go with --json. The JSON lists the files.")
    if args.diff and len(locators) > 1:
        raise Fault("usage", "--diff writes the patch of one attempt. Give one locator.")


def _only(attempts: list[Attempt]) -> str:
    if len(attempts) > 1:
        raise Fault(
            "usage",
            "--diff writes the patch of one attempt, but several are selected. "
            f"Give a locator, as in: proveout show {attempts[0].locator} --diff",
        )
    return attempts[0].locator


def _show_attempts(locators: list[str], args: argparse.Namespace, results: Results, out: Descriptor) -> int:
    for position, found in enumerate([results.attempt(locator) for locator in locators]):
        if args.diff:
            return write_patch(found.attempt, found.evidence, results, out)
        if args.json:
            out.write(_json_line(attempt_detail(found.attempt, found.evidence)))
        else:
            page = _page(args, out)
            attempt_page(page, found.attempt, found.evidence)
            out.write(("\n" if position else "") + page.text())
    return 0


def _show_list(
    attempts: Iterable[Attempt], args: argparse.Namespace, results: Results, out: Descriptor
) -> None:
    if args.json:
        for attempt in attempts:
            out.write(_json_line(attempt_line(attempt)))
        return
    page = _page(args, out)
    if args.targets or args.history:
        filters = [*args.targets, *(word for each in args.exp for word in ("--exp", each))]
        attempts_page(page, attempts, results.summaries, filters, history=args.history)
    else:
        evals_page(page, attempts, results.summaries, args.exp)
    out.write(page.text())


def _page(args: argparse.Namespace, out: Descriptor) -> Page:
    return Page(out.style, out.size()[0], Invocation(results=args.results), is_terminal=out.is_terminal)


def _json_line(line: Line) -> str:
    return json.dumps(line, allow_nan=False) + "\n"


def _say_empty(args: argparse.Namespace, place: Path, out: Descriptor) -> int:
    command = Invocation(results=args.results).command("run")
    message = f"There are no results in {one_line(str(place))} yet. To make some, type: {command}"
    if args.targets or args.exp or args.diff:
        raise Fault("nothing-selected", message)
    if args.json:
        print(message, file=sys.stderr)
    else:
        out.write(message + "\n")
    return 0
