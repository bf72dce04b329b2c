"""Works out what `show` was asked for, reads it from the runner and writes it."""

import argparse
import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from proveout._cli.damage import line_unless_lost
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.terminal import Descriptor
from proveout._cli.output.wording import error_text
from proveout._cli.show.history import history_page
from proveout._cli.show.listing import MOST_ATTEMPTS, attempts_page
from proveout._cli.show.overview import evals_page
from proveout._cli.show.page import Page
from proveout._cli.show.patch import why_no_diff, write_patch
from proveout._cli.show.request import Request, read_request
from proveout._cli.show.results import Results
from proveout._cli.show.selection import selected_attempts
from proveout._cli.show.slice_json import subject_object
from proveout._cli.show.slices import attempt_page, refuse_unknown_card, scope_page
from proveout._cli.show.subject import Subject, read_subject
from proveout._client.connection import Connection
from proveout._json.attempts import attempt_line
from proveout._json.values import Line
from proveout._project.root import load_project
from proveout_common.rpc.faults import Fault
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _
from proveout_protos.model_pb2 import Attempt, Error
from proveout_protos.worker_pb2 import Selection


def show(args: argparse.Namespace) -> int:
    request, invocation = read_request(args), Invocation(results=args.results)
    out = Descriptor(sys.stdout.fileno(), sys.stdout.encoding, os.environ)
    connection = Connection(load_project(Path.cwd()), args.results)
    if connection.has_no_store:
        return _say_empty(args, connection.store_name, invocation)
    with connection:
        results = Results(connection.runner, invocation)
        if not request.locators and not results.has_any(Selection()):
            return _say_empty(args, connection.store_name, invocation)
        if args.json:
            for line in _json_lines(request, results):
                out.write(json.dumps(line, allow_nan=False) + "\n")
            return 0
        page = Page(out.style, out.size()[0], invocation, is_terminal=out.is_terminal)
        code = _fill(page, request, results)
    out.write(page.text())
    return code


def _json_lines(request: Request, results: Results) -> Iterator[Line]:
    if request.locators and not request.history:
        yield from map(subject_object, _named(request.locators, request, results))
    elif not request.slices:
        yield from map(attempt_line, selected_attempts(request, results))
    else:

        def read(locator: str) -> Line:
            subject = read_subject(locator, request, results)
            return subject_object(subject) if not request.picks_cards or subject.cards else {}

        yield from filter(None, (line_unless_lost(one, read) for one in selected_attempts(request, results)))


def _fill(page: Page, request: Request, results: Results) -> int:
    if request.locators and not request.history:
        return _fill_with_named(page, _named(request.locators, request, results))
    rest = selected_attempts(request, results)
    first = list(itertools.islice(rest, MOST_ATTEMPTS + 1))
    attempts: Iterable[Attempt] = itertools.chain(first, rest)
    if len(first) == 1 and (request.slices or (request.evals and not request.history)):
        return _fill_with_named(page, _named([first[0].locator], request, results))
    if request.slices:
        scope_page(page, attempts, request, results)
    elif request.history:
        history_page(page, attempts, request, results)
    elif _is_few(first, request):
        attempts_page(page, attempts, request, results)
    else:
        evals_page(page, attempts, request, results)
    return 0


def _is_few(first: Sequence[Attempt], request: Request) -> bool:
    """Whether a row for each attempt says more than a row for each eval."""
    if request.evals == [first[0].eval] and all(each.eval == first[0].eval for each in first):
        return True
    return bool(request.evals) and len(first) <= MOST_ATTEMPTS and not request.is_side_by_side


def _named(locators: Sequence[str], request: Request, results: Results) -> list[Subject]:
    subjects = [read_subject(locator, request, results) for locator in locators]
    for subject in subjects:
        refuse_unknown_card(subject)
    return subjects


def _fill_with_named(page: Page, subjects: Sequence[Subject]) -> int:
    if len(subjects) == 1 and subjects[0].request.slices == ["diff"]:
        if reason := why_no_diff(subjects[0]):
            sys.stderr.write(error_text(Error(message=reason)))
            return 1
        if not page.is_terminal:
            write_patch(subjects[0])
            return 0
    attempt_page(page, subjects)
    return 0


def _say_empty(args: argparse.Namespace, place: str, invocation: Invocation) -> int:
    message = _("There are no results in {place} yet. To make some, type: {command}").format(
        place=one_line(place), command=invocation.command("run")
    )
    if args.targets or args.exp or args.diff:
        raise Fault("nothing-selected", message)
    print(message, file=sys.stderr if args.json else sys.stdout)
    return 0
