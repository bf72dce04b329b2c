"""The attempts of a scope. A name that has no results is refused, so that a typing error hides nothing."""

import difflib
from collections.abc import Iterator

from proveout._cli.show.request import Request
from proveout._cli.show.results import Results
from proveout_common.results.selection import selects
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import _
from proveout_protos.model_pb2 import Attempt
from proveout_protos.worker_pb2 import Selection


def selected_attempts(request: Request, results: Results) -> Iterator[Attempt]:
    """A locator stands for its experiment and eval here."""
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
