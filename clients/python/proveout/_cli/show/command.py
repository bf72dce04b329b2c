"""`proveout show`: picks the page or the JSON that was asked for, and writes it."""

import argparse
import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence

from proveout._cli.damage import line_unless_lost
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.terminal import Terminal
from proveout._cli.output.wording import error_text
from proveout._cli.show.listing import MOST_ATTEMPTS, attempts_page, evals_page, history_page
from proveout._cli.show.page import Page
from proveout._cli.show.patch import exact_patch, why_no_diff, write_patch
from proveout._cli.show.request import Request, read_request
from proveout._cli.show.results import Results, Subject, read_subject, selected_attempts
from proveout._cli.show.slices import attempt_page, refuse_unknown_card, scope_page
from proveout._client.connection import Connection
from proveout._json.attempts import attempt_detail, attempt_line
from proveout._json.values import Line
from proveout._json.views import card_object, nested, patch_fields, phase_object, source_objects
from proveout_common.rpc.faults import Fault
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _
from proveout_protos.model_pb2 import Attempt, Error
from proveout_protos.views_pb2 import ViewRequest
from proveout_protos.worker_pb2 import Selection


def show(args: argparse.Namespace) -> int:
    request, invocation = read_request(args), Invocation(results=args.results)
    out = Terminal(sys.stdout.fileno(), sys.stdout.encoding, os.environ)
    connection = Connection.here(args.results)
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
    views = request.views(for_page=False)
    if request.locators and not request.history:
        yield from map(_subject_object, _named(request.locators, request, results, views))
    elif not request.slices:
        yield from map(attempt_line, selected_attempts(request, results))
    else:

        def read(locator: str) -> Line:
            subject = read_subject(locator, request, results, views)
            return _subject_object(subject) if not request.picks_cards or subject.cards else {}

        yield from filter(None, (line_unless_lost(one, read) for one in selected_attempts(request, results)))


def _subject_object(subject: Subject) -> Line:
    """An attempt with what each slice adds. With --grep or --expand alone, other evidence is left out."""
    attempt, evidence, slices = subject.attempt, subject.evidence, subject.request.slices
    is_brief = subject.request.picks_cards and len(slices) == 1
    line = attempt_line(attempt) if is_brief else attempt_detail(attempt, evidence)
    if "source" in slices:
        line["sources"] = source_objects(subject.views.source)
    if "execution" in slices:
        line["cards"] = [card_object(card.view, evidence) for card in subject.cards]
    if "timing" in slices:
        line["phases"] = nested(subject.views.timeline.phases, phase_object)
    if "diff" in slices:
        line |= patch_fields(None if why_no_diff(subject) else b"".join(exact_patch(subject)))
    return line


def _fill(page: Page, request: Request, results: Results) -> int:
    """Fills the page that suits the request, and returns the exit code."""
    if request.locators and not request.history:
        return _fill_with_named(page, request.locators, request, results)
    rest = selected_attempts(request, results)
    first = list(itertools.islice(rest, MOST_ATTEMPTS + 1))
    attempts: Iterable[Attempt] = itertools.chain(first, rest)
    if len(first) == 1 and (request.slices or (request.evals and not request.history)):
        return _fill_with_named(page, [first[0].locator], request, results)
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


def _named(locators: Sequence[str], request: Request, results: Results, views: ViewRequest) -> list[Subject]:
    subjects = [read_subject(locator, request, results, views) for locator in locators]
    for subject in subjects:
        refuse_unknown_card(subject)
    return subjects


def _fill_with_named(page: Page, locators: Sequence[str], request: Request, results: Results) -> int:
    is_one_diff = len(locators) == 1 and request.slices == ["diff"]
    is_exact = is_one_diff and not page.is_terminal
    subjects = _named(locators, request, results, ViewRequest() if is_exact else request.views(for_page=True))
    if is_one_diff:
        if reason := why_no_diff(subjects[0]):
            sys.stderr.write(error_text(Error(message=reason)))
            return 1
        if is_exact:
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
