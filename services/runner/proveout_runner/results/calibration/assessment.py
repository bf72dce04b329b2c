"""From a judge's calls and their labels to its error rates, and to the pass rates that they correct. Pure."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import VERDICT_ERRORED, VERDICT_FAILED, VERDICT_SKIPPED, Attempt, Error
from proveout_protos.runner_pb2 import Calibration, CorrectedRate, Estimate
from proveout_runner.model.regrading import lost_its_verdict
from proveout_runner.results.calibration.calls import Graded
from proveout_runner.stats import estimates
from proveout_runner.stats.correction import Share, beats_chance, corrected, share_of


class Labelled(NamedTuple):
    attempt: Attempt
    label: bool
    call: bool


class Latest(NamedTuple):
    """One experiment's results."""

    experiment: str
    attempts: Sequence[Graded]
    cut_short: bool


def assess(model: str, check: str, labelled: Sequence[Labelled], results: Sequence[Latest]) -> Calibration:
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
        calibration.refusal.CopyFrom(Error(code="nothing-selected", message=message))
    return calibration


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
    return Error(code=code, message=message)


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
    if latest.cut_short:
        message = N_("Early exit cut sampling short, so there is no estimate.")
        rate.refusal.CopyFrom(Error(code="no-estimate", message=message))
        return rate
    if any(lost_its_verdict(one.attempt) for one in latest.attempts):
        message = N_("A regrade refused attempts, so there is no estimate until they are run again.")
        rate.refusal.CopyFrom(Error(code="no-estimate", message=message))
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
            rate.refusal.CopyFrom(Error(code="labels-do-not-fit", message=message))
    return rate


def _estimate(share: Share | None) -> Estimate | None:
    return None if share is None else Estimate(value=share.value, interval=(share.low, share.high))
