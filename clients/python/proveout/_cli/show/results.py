"""Reads what `show` shows from the runner: the attempts of a scope, or one attempt with its views."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from proveout._cli.output.invocation import Invocation
from proveout._cli.show.cards import Card, cards_of
from proveout._cli.show.request import Request
from proveout_common.results.selection import selects
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import _
from proveout_protos import runner_pb2, views_pb2
from proveout_protos.model_pb2 import Attempt, Evidence, ExperimentSummary
from proveout_protos.runner_pb2_grpc import RunnerStub
from proveout_protos.views_pb2 import ViewRequest, Views
from proveout_protos.worker_pb2 import Selection

_RECENT_RUNS = 1000


class Results:
    def __init__(self, runner: RunnerStub, invocation: Invocation) -> None:
        self._runner = runner
        # How to type a command that works on these results.
        self.invocation = invocation
        # Filled in once `attempts` has been read to its end.
        self.summaries: list[ExperimentSummary] = []

    def attempts(self, selection: Selection, *, history: bool) -> Iterator[Attempt]:
        request = runner_pb2.ListAttemptsRequest(selection=selection)
        if history:
            request.history = True
        for response in self._runner.ListAttempts(request):
            self.summaries.extend(response.experiments)
            yield from response.attempts

    def has_any(self, selection: Selection) -> bool:
        call = self._runner.ListAttempts(runner_pb2.ListAttemptsRequest(selection=selection))
        try:
            return any(response.attempts for response in call)
        finally:
            call.cancel()

    def attempt(self, locator: str, views: ViewRequest | None = None) -> runner_pb2.GetAttemptResponse:
        return self._runner.GetAttempt(runner_pb2.GetAttemptRequest(locator=locator, views=views))

    def runs(self) -> dict[str, runner_pb2.RunRecord]:
        """The recent runs, by id."""
        runs = self._runner.ListRuns(runner_pb2.ListRunsRequest(limit=_RECENT_RUNS)).runs
        return {run.id: run for run in runs}

    def blob(self, sha256: str) -> Iterator[bytes]:
        for response in self._runner.ReadBlob(runner_pb2.ReadBlobRequest(sha256=sha256)):
            yield response.data


@dataclass(frozen=True)
class Subject:
    """One attempt that is being shown, with the views of it that were asked for."""

    attempt: Attempt
    evidence: Evidence
    views: Views
    request: Request
    results: Results
    # With other attempts on the page, each gets less room.
    is_one_of_many: bool = False

    @cached_property
    def all_cards(self) -> list[Card]:
        return cards_of(self.views.transcript, self.evidence)

    @cached_property
    def cards(self) -> list[Card]:
        """The cards that --grep or --expand picks, or else all."""
        if grep := self.request.grep:
            return [
                card
                for card in self.all_cards
                if (card.name and grep.finds(card.name)) or any(grep.finds(part.text) for part in card.parts)
            ]
        wanted = self.request.expand or "all"
        return [
            card
            for card in self.all_cards
            if wanted in ("all", card.view.id, card.turn and f"t{card.turn.index}")
        ]

    @cached_property
    def command_cards(self) -> dict[int, views_pb2.Card]:
        """Each command's card, by its position in the evidence."""
        return {card.position: card for card in self.views.transcript.cards if card.type == "command"}

    def command(self, *flags: str) -> list[str]:
        """The arguments that show this attempt with these flags."""
        return ["show", self.attempt.locator, *flags]


def read_subject(
    locator: str, request: Request, results: Results, views: ViewRequest, *, is_one_of_many: bool = False
) -> Subject:
    found = results.attempt(locator, views)
    return Subject(found.attempt, found.evidence, found.views, request, results, is_one_of_many)


def selected_attempts(request: Request, results: Results) -> Iterator[Attempt]:
    """The attempts of a scope, in which a locator stands for its experiment and eval.

    A name that has no results is refused, so that a typing error hides nothing.
    """
    if request.locators:
        named = [results.attempt(locator).attempt for locator in request.locators]
        pairs = {(attempt.experiment, attempt.eval) for attempt in named}
        selection = Selection(
            experiments=[each for each, _eval in pairs], evals=[each for _experiment, each in pairs]
        )
        found = results.attempts(selection, history=request.history)
        return (attempt for attempt in found if (attempt.experiment, attempt.eval) in pairs)
    selection = Selection(experiments=request.experiments, evals=request.evals)
    _refuse_unless_stored(selection, results)
    return results.attempts(selection, history=request.history)


def _refuse_unless_stored(selection: Selection, results: Results) -> None:
    for name in selection.experiments:
        if not results.has_any(Selection(experiments=[name])):
            advice = _nearest(name, _stored_names(results)[0]) or _how_to_list(results)
            raise _nothing(_("There are no results for the experiment {name}.").format(name=name), advice)
    for name in selection.evals:
        if not results.has_any(Selection(evals=[name])):
            advice = _advice_for_eval(name, results)
            raise _nothing(_("There are no results for the eval {name}.").format(name=name), advice)
    if selection.experiments and selection.evals and not results.has_any(selection):
        message = _("There are no results for {evals} in {experiments}.").format(
            evals=", ".join(selection.evals), experiments=", ".join(selection.experiments)
        )
        raise _nothing(message, _how_to_list(results))


def _advice_for_eval(name: str, results: Results) -> str:
    experiments, evals = _stored_names(results)
    if any(selects([name], experiment) for experiment in experiments):
        command = results.invocation.command("show", "--exp", name)
        return _("It is an experiment, so type: {command}").format(command=command)
    hint = _('A locator starts with "@".') + " " if name.isalnum() else ""
    return _nearest(name, evals) or hint + _how_to_list(results)


def _how_to_list(results: Results) -> str:
    return _("To list what is stored, type: {command}").format(command=results.invocation.command("show"))


def _stored_names(results: Results) -> tuple[set[str], set[str]]:
    experiments, evals = set(), set()
    for attempt in results.attempts(Selection(), history=False):
        experiments.add(attempt.experiment)
        evals.add(attempt.eval)
    return experiments, evals


def _nearest(name: str, names: set[str]) -> str:
    prefixes = {each.rpartition("/")[0] for each in names}
    near = difflib.get_close_matches(name, names | prefixes, 1)
    return _("Did you mean {name}?").format(name=near[0]) if near else ""


def _nothing(message: str, advice: str) -> Fault:
    return Fault("nothing-selected", f"{message} {advice}")
