"""Refuses a selection with a name that has no results, so that a typing error hides nothing."""

import difflib
import shlex

from proveout._cli.show.results import Results
from proveout_common.faults import Fault
from proveout_common.selection import selects
from proveout_protos.worker_pb2 import Selection

_LIST = "To list what is stored, type: proveout show"


def refuse_unless_stored(selection: Selection, results: Results) -> None:
    for name in selection.experiments:
        if not results.has_any(Selection(experiments=[name])):
            advice = _nearest(name, _stored_names(results)[0]) or _LIST
            raise _nothing(f"There are no results for the experiment {name}. {advice}")
    for name in selection.evals:
        if not results.has_any(Selection(evals=[name])):
            raise _nothing(f"There are no results for the eval {name}. {_advice_for_eval(name, results)}")
    if selection.experiments and selection.evals and not results.has_any(selection):
        evals, experiments = ", ".join(selection.evals), ", ".join(selection.experiments)
        raise _nothing(f"There are no results for {evals} in {experiments}. {_LIST}")


def _advice_for_eval(name: str, results: Results) -> str:
    experiments, evals = _stored_names(results)
    if any(selects([name], experiment) for experiment in experiments):
        return f"It is an experiment, so type: proveout show --exp {shlex.quote(name)}"
    return _nearest(name, evals) or (f'A locator starts with "@". {_LIST}' if name.isalnum() else _LIST)


def _stored_names(results: Results) -> tuple[set[str], set[str]]:
    experiments, evals = set(), set()
    for attempt in results.attempts(Selection(), history=False):
        experiments.add(attempt.experiment)
        evals.add(attempt.eval)
    return experiments, evals


def _nearest(name: str, names: set[str]) -> str:
    prefixes = {each.rpartition("/")[0] for each in names}
    return "".join(f"Did you mean {each}?" for each in difflib.get_close_matches(name, names | prefixes, 1))


def _nothing(message: str) -> Fault:
    return Fault("nothing-selected", message)
