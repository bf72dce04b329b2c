"""Measures a judge against labels, corrects pass rates for its errors, and draws the attempts to label."""

import asyncio
import itertools
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from proveout_common.results.selection import selects
from proveout_common.rpc.faults import LOST_BLOB, Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_error
from proveout_protos import runner_pb2 as rpc
from proveout_protos.model_pb2 import (
    CHECK_OUTCOME_FAILED,
    CHECK_OUTCOME_PASSED,
    VERDICT_ERRORED,
    VERDICT_FAILED,
    VERDICT_SKIPPED,
    Attempt,
    Check,
    Error,
    Evidence,
    JudgeQuery,
)
from proveout_protos.runner_pb2 import Calibration, CorrectedRate, Estimate
from proveout_protos.worker_pb2 import Selection
from proveout_runner.model.faults import bad_option, invalid, not_found
from proveout_runner.model.regrading import DIVERGED, lost_its_verdict
from proveout_runner.results.listing import list_attempts
from proveout_runner.stats import estimates
from proveout_runner.stats.estimates import Share, beats_chance, corrected, share_of
from proveout_runner.stats.pairing import seeded_order
from proveout_runner.store.attempts import read_attempt
from proveout_runner.store.blobs import Blobs
from proveout_runner.store.database import Database, chunks
from proveout_runner.store.store import Store


class Call(NamedTuple):
    """What a judge said of an attempt, as one yes or no."""

    model: str
    passed: bool


class Graded(NamedTuple):
    """A stored attempt with its judge checks."""

    attempt: Attempt
    checks: Sequence[Check]

    def selected(self, name: str) -> list[Check]:
        """The checks that a label's `check` is about. Empty if one that is required has no score."""
        if name:
            checks = [check for check in self.checks if name in _names(check)]
        else:
            checks = [check for check in self.checks if not check.soft] or list(self.checks)
        scored = [check for check in checks if _is_scored(check)]
        return scored if all(check.optional or _is_scored(check) for check in checks) else []

    def call(self, name: str) -> Call | None:
        """What the judge said in the checks of that name. None if it gave no score."""
        if not (checks := self.selected(name)):
            return None
        model = ", ".join(sorted({check.judgement.model for check in checks}))
        return Call(model, all(check.outcome == CHECK_OUTCOME_PASSED for check in checks))


class Labelled(NamedTuple):
    """An attempt, its label, and whether the judge passed it."""

    attempt: Attempt
    label: bool
    call: bool


class Latest(NamedTuple):
    """One experiment's results."""

    experiment: str
    attempts: Sequence[Graded]
    cut_short: bool


async def calibrate(store: Store, request: rpc.CalibrateRequest) -> rpc.CalibrateResponse:
    """Answers `Calibrate`: finds the labelled attempts and the latest results, and assesses each judge."""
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
    """Answers `SampleAttempts`: draws judged attempts from the latest results, without their scores."""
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
    if not drawn:
        message = N_("None of the latest results was scored by a judge, so there is nothing to label.")
        if request.check:
            message = N_("None of the latest results has a score from the judge check {check}.")
        raise not_found("nothing-selected", message.format(check=request.check))


def assess(model: str, check: str, labelled: Sequence[Labelled], results: Sequence[Latest]) -> Calibration:
    """Works out one judge's error rates from the labels, and the pass rates that they correct."""
    sensitivity, specificity = (
        _agreement([one for one in labelled if one.label is label]) for label in (True, False)
    )
    calibration = Calibration(
        model=model,
        check=check,
        true_passes=sum(one.call and one.label for one in labelled),
        true_fails=sum(not (one.call or one.label) for one in labelled),
        false_passes=[one.attempt.locator for one in labelled if one.call and not one.label],
        false_fails=[one.attempt.locator for one in labelled if one.label and not one.call],
        agreement=_estimate(_agreement(labelled)),
        sensitivity=_estimate(sensitivity),
        specificity=_estimate(specificity),
        refusal=_refusal(sensitivity, specificity),
    )
    is_sound = not calibration.HasField("refusal")
    errors = (sensitivity, specificity) if sensitivity and specificity and is_sound else None
    for latest in results:
        if rate := _rate(latest, model, check, errors):
            own = {one.attempt.locator for one in latest.attempts}
            rate.labelled = sum(one.attempt.locator in own for one in labelled)
            calibration.experiments.append(rate)
    if errors and not calibration.experiments:
        message = N_("This judge scored none of the latest results, so there is no rate to correct.")
        calibration.refusal.CopyFrom(new_error("nothing-selected", message))
    return calibration


def graded(attempt: Attempt, evidence: Evidence, *, texts: bool) -> Graded:
    """Picks the judge checks out of evidence, as copies: a part of a message keeps all of it in memory."""
    checks = [check for check in evidence.checks if check.HasField("judge")]
    for check in () if texts else checks:
        check.judge.CopyFrom(JudgeQuery(kind=check.judge.kind))
        check.judgement.ClearField("reasoning")
    return Graded(attempt, [Check.FromString(check.SerializeToString()) for check in checks])


def _is_scored(check: Check) -> bool:
    return check.outcome in (CHECK_OUTCOME_PASSED, CHECK_OUTCOME_FAILED)


def _names(check: Check) -> tuple[str, ...]:
    return check.name, "/".join([*check.groups, check.name]), check.judge.kind, f"judge.{check.judge.kind}"


def _agreement(labelled: Sequence[Labelled]) -> Share | None:
    trials = [((one.attempt.experiment, one.attempt.eval), one.call == one.label) for one in labelled]
    return share_of(trials) if trials else None


def _refusal(sensitivity: Share | None, specificity: Share | None) -> Error | None:
    code = "judge-at-chance" if sensitivity and specificity else "one-sided-labels"
    if sensitivity is None:
        message = N_("No attempt is labelled as a pass, so no rate can be corrected. Label more attempts.")
    elif specificity is None:
        message = N_("No attempt is labelled as a fail, so no rate can be corrected. Label more attempts.")
    elif sensitivity.value + specificity.value <= 1:
        message = N_(
            "The judge is no better than chance on these labels, so no rate can be corrected. "
            "Read where it disagrees, and change its question or its model."
        )
    elif not beats_chance(sensitivity, specificity):
        message = N_(
            "These labels do not show that the judge is better than chance, so no rate can be corrected. "
            "Label more attempts."
        )
    else:
        return None
    return new_error(code, message)


def _rate(latest: Latest, model: str, check: str, errors: tuple[Share, Share] | None) -> CorrectedRate | None:
    rate = CorrectedRate(experiment=latest.experiment)
    calls: defaultdict[str, list[bool]] = defaultdict(list)
    for one in latest.attempts:
        if (call := one.call(check)) and call.model == model:
            calls[one.attempt.eval].append(call.passed)
            rate.overruled += call.passed and one.attempt.verdict in (VERDICT_FAILED, VERDICT_ERRORED)
        else:
            rate.unscored += one.attempt.verdict != VERDICT_SKIPPED
    if not calls:
        return None
    rate.evals, rate.attempts = len(calls), sum(map(len, calls.values()))
    if latest.cut_short or any(lost_its_verdict(one.attempt) for one in latest.attempts):
        message = N_("A regrade refused attempts, so there is no estimate until they are run again.")
        if latest.cut_short:
            message = N_("Early exit cut sampling short, so there is no estimate.")
        rate.refusal.CopyFrom(new_error("no-estimate", message))
        return rate
    sample = Counter((sum(passes), len(passes)) for passes in calls.values())
    observed = Share(estimates.pass_rate(sample), *estimates.interval(sample))
    rate.MergeFrom(CorrectedRate(observed=_estimate(observed)))
    if errors:
        if share := corrected(observed, *errors):
            rate.MergeFrom(CorrectedRate(corrected=_estimate(share)))
        else:
            message = N_(
                "No true pass rate would make a judge with these error rates pass that share. "
                "Label a random sample of this experiment's own attempts."
            )
            rate.refusal.CopyFrom(new_error("labels-do-not-fit", message))
    return rate


def _estimate(share: Share | None) -> Estimate | None:
    return None if share is None else Estimate(value=share.value, interval=(share.low, share.high))


def _shuffled(attempts: Sequence[Attempt], seed: int) -> list[Attempt]:
    """A random order in which no eval comes twice before all came once: a repeat's label tells less."""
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
    elif label.check and not any(label.check in _names(check) for check in one.checks):
        message = N_("{origin}: The attempt {locator} has no judge check called {check}. It has: {checks}.")
    else:
        message = N_("{origin}: The judge gave the attempt {locator} no score. Remove its label.")
    names = ", ".join(dict.fromkeys(check.name for check in one.checks))
    named = message.format(
        origin=_origin(label), locator=one.attempt.locator, check=label.check, checks=names
    )
    raise invalid("not-judged", named)


async def _latest(store: Store, selection: Selection, asked: Selection) -> tuple[list[Attempt], set[str]]:
    """The latest attempts, and the experiments cut short by early exit. Each name in `asked` must match."""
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
    """Reads attempts without the judge's texts: a whole experiment's might not fit in memory."""
    found = []
    for chunk in chunks(locators):
        found += await store.query(_read, store.blobs, chunk, False)
    return found


def _read(database: Database, blobs: Blobs, locators: Sequence[str], texts: bool = True) -> list[Graded]:
    """Reads attempts. One whose evidence is lost has no checks, and so counts as not scored."""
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
