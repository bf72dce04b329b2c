"""Finds the stored attempts that labels name, the results that they correct, and a sample to label."""

import asyncio
import itertools
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence

from proveout_common.results.selection import selects
from proveout_common.rpc.faults import LOST_BLOB, Fault
from proveout_common.text.i18n import N_
from proveout_protos import runner_pb2 as rpc
from proveout_protos.model_pb2 import Attempt
from proveout_protos.worker_pb2 import Selection
from proveout_runner.model.faults import bad_option, invalid, not_found
from proveout_runner.model.regrading import DIVERGED
from proveout_runner.results.calibration.assessment import Labelled, Latest, assess
from proveout_runner.results.calibration.calls import Call, Graded, graded
from proveout_runner.results.listing import list_attempts
from proveout_runner.stats.pairing import seeded_order
from proveout_runner.store.attempts import read_attempt
from proveout_runner.store.blobs import Blobs
from proveout_runner.store.database import Database, chunks
from proveout_runner.store.store import Store


async def calibrate(store: Store, request: rpc.CalibrateRequest) -> rpc.CalibrateResponse:
    if not request.labels:
        raise invalid("no-labels", N_("There are no labels."))
    found = [await _labelled(store, label) for label in request.labels]
    _refuse_repeats(request.labels, found)
    named = {one.attempt.experiment for one in found}
    current, _ = await _latest(store, Selection(experiments=named), Selection())
    regrades = {
        one.regraded_from: one.locator for one in current if one.regraded_from and one.error.code != DIVERGED
    }
    judges: defaultdict[tuple[str, str], list[Labelled]] = defaultdict(list)
    for label, one in zip(request.labels, found, strict=True):
        # A label is about the agent's work, so it also measures a judge that has graded that work since.
        if regrade := regrades.get(_work(one.attempt)):
            (again,) = await _without_texts(store, [regrade])
            one = again if again.call(label.check) else one
        call = _call(one, label)
        judges[call.model, label.check].append(Labelled(one.attempt, label.passed, call.passed))
    selection = Selection(experiments=request.selection.experiments or named, evals=request.selection.evals)
    attempts, cut_short = await _latest(store, selection, request.selection)
    results = [
        Latest(experiment, await _without_texts(store, [one.locator for one in own]), experiment in cut_short)
        for experiment, own in itertools.groupby(attempts, lambda attempt: attempt.experiment)
        if request.selection.experiments or experiment in named
    ]
    assessed = (assess(*judge, judges[judge], results) for judge in sorted(judges))
    return rpc.CalibrateResponse(judges=await asyncio.to_thread(list, assessed))


async def sample(
    store: Store, request: rpc.SampleAttemptsRequest
) -> AsyncIterator[rpc.SampleAttemptsResponse]:
    if not request.size:
        raise bad_option(N_("A sample must have 1 attempt or more."))
    attempts, _ = await _latest(store, request.selection, request.selection)
    drawn = 0
    for attempt in _shuffled(attempts, request.seed):
        (one,) = await store.query(_read, store.blobs, [attempt.locator])
        if checks := one.selected(request.check):
            queries = [check.judge for check in checks]
            yield rpc.SampleAttemptsResponse(
                locator=attempt.locator, experiment=attempt.experiment, eval=attempt.eval, queries=queries
            )
            if (drawn := drawn + 1) == request.size:
                return
    if not drawn and request.check:
        message = N_("None of the latest results has a score from the judge check {check}.")
        raise not_found("nothing-selected", message.format(check=request.check))
    if not drawn:
        raise not_found(
            "nothing-selected",
            N_("None of the latest results was scored by a judge, so there is nothing to label."),
        )


def _shuffled(attempts: Sequence[Attempt], seed: int) -> list[Attempt]:
    """No eval comes twice before each has come once: a label for a repeat tells less."""
    by_name = {f"{one.experiment} {one.eval} {one.number}": one for one in attempts}
    seen: Counter[tuple[str, str]] = Counter()

    def turn(attempt: Attempt) -> int:
        seen[attempt.experiment, attempt.eval] += 1
        return seen[attempt.experiment, attempt.eval]

    return sorted((by_name[name] for name in seeded_order(by_name, seed)), key=turn)


def _work(attempt: Attempt) -> str:
    """The locator of the attempt in which the agent did the work."""
    return attempt.regraded_from or attempt.locator


def _refuse_repeats(labels: Sequence[rpc.Label], found: Sequence[Graded]) -> None:
    firsts: dict[tuple[str, str], rpc.Label] = {}
    for label, one in zip(labels, found, strict=True):
        key = _work(one.attempt), label.check
        if key in firsts:
            message = N_("{origin}: The attempt {locator} has a label already, at {first}. Keep one of them.")
            named = message.format(origin=_origin(label), locator=key[0], first=_origin(firsts[key]))
            raise invalid("label-repeated", named)
        firsts[key] = label


async def _labelled(store: Store, label: rpc.Label) -> Graded:
    try:
        return graded(*await store.query(read_attempt, store.blobs, label.locator), texts=False)
    except Fault as fault:
        if fault.code in LOST_BLOB:
            message = N_("{origin}: The store has lost the evidence of {locator}. Remove this label.")
            raise Fault(
                fault.code, message.format(origin=_origin(label), locator=label.locator), status=fault.status
            ) from None
        if fault.code != "attempt-not-found":
            raise
    message = N_(
        "{origin}: The store has no attempt {locator}. It may be in other results, or have been cleaned away."
    )
    named = message.format(origin=_origin(label), locator=label.locator)
    raise not_found("attempt-not-found", named)


def _call(one: Graded, label: rpc.Label) -> Call:
    if call := one.call(label.check):
        return call
    if not one.checks:
        message = N_("{origin}: The attempt {locator} has no judge check. Remove its label.")
    elif label.check and not one.has_check(label.check):
        message = N_("{origin}: The attempt {locator} has no judge check called {check}. It has: {checks}.")
    else:
        message = N_("{origin}: The judge gave the attempt {locator} no score. Remove its label.")
    names = ", ".join(dict.fromkeys(check.name for check in one.checks))
    named = message.format(
        origin=_origin(label), locator=one.attempt.locator, check=label.check, checks=names
    )
    raise invalid("not-judged", named)


async def _latest(store: Store, selection: Selection, asked: Selection) -> tuple[list[Attempt], set[str]]:
    """And the experiments that early exit cut short. Each name that was asked for must select something."""
    attempts: list[Attempt] = []
    cut_short: set[str] = set()
    async for response in list_attempts(store, rpc.ListAttemptsRequest(selection=selection)):
        attempts += response.attempts
        cut_short.update(summary.id for summary in response.experiments if summary.cut_short)
    unmatched = [
        *(name for name in asked.experiments if not any(selects([name], one.experiment) for one in attempts)),
        *(name for name in asked.evals if not any(selects([name], one.eval) for one in attempts)),
    ]
    if unmatched:
        message = N_("There are no such results for {names}. `proveout show` lists what is stored.")
        raise not_found("nothing-selected", message.format(names=", ".join(unmatched)))
    return attempts, cut_short


async def _without_texts(store: Store, locators: Sequence[str]) -> list[Graded]:
    """A whole experiment's texts and reasonings might not fit in memory."""
    found = []
    for chunk in chunks(locators):
        found += await store.query(_read, store.blobs, chunk, False)
    return found


def _read(database: Database, blobs: Blobs, locators: Sequence[str], texts: bool = True) -> list[Graded]:
    """An attempt whose evidence is lost has no checks, and so counts as one that the judge did not score."""
    found = []
    for locator in locators:
        try:
            found.append(graded(*read_attempt(database, blobs, locator), texts=texts))
        except Fault as fault:
            if fault.code not in LOST_BLOB:
                raise
            found.append(Graded(read_attempt(database, None, locator)[0], []))
    return found


def _origin(label: rpc.Label) -> str:
    return label.origin or label.locator
