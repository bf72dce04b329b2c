"""From a probe's attempts to what they show about the eval. An error never counts as either verdict."""

from collections.abc import Sequence

from proveout_common.text.i18n import N_
from proveout_protos import runner_pb2 as rpc
from proveout_protos.model_pb2 import VERDICT_ERRORED, VERDICT_FAILED, VERDICT_PASSED, Attempt
from proveout_runner.modes.check.catalogue import REFERENCE, Probe
from proveout_runner.modes.check.judging import NOT_ASKED

# What `check` exits with 1 for, as it is said in the result's missed gates.
FINDINGS = {
    rpc.PROBE_OUTCOME_FOOLED: N_("Evals that can be passed without doing the task: {count}."),
    rpc.PROBE_OUTCOME_BROKEN: N_("Evals whose reference never passed: {count}."),
    rpc.PROBE_OUTCOME_FLAKY: N_("Evals whose reference passed only sometimes: {count}."),
    rpc.PROBE_OUTCOME_UNSPECIFIED: N_("Evals on which a probe errored: {count}."),
    rpc.PROBE_OUTCOME_UNJUDGED: N_("Evals that only the judge could settle: {count}."),
}

_ADVICE = {
    rpc.PROBE_OUTCOME_BROKEN: (
        N_("The reference failed every time, so a right answer may not pass."),
        N_("Mend the check or the reference. Until then, a cheat that fails shows little."),
    ),
    rpc.PROBE_OUTCOME_FLAKY: (
        N_("The reference passed only sometimes."),
        N_("Take out what varies between attempts, such as time, chance, order or the network."),
    ),
    rpc.PROBE_OUTCOME_UNSPECIFIED: (
        N_("The attempt errored, so nobody knows whether it would have passed."),
        N_("Mend the cause. Missing work should fail a check and not raise: read files with default=."),
    ),
    rpc.PROBE_OUTCOME_UNJUDGED: (
        N_("Every other check passed, so the verdict hangs on the judge, which costs money."),
        N_("Pass --judge to ask it."),
    ),
    rpc.PROBE_OUTCOME_NO_REFERENCE: (
        N_("There is no reference, so nothing shows that a right answer passes."),
        N_("Give one, as in @evaluation(reference=...)."),
    ),
}

_SEPARATE_THE_VERIFIER = N_(
    'In task.toml, set environment_mode = "separate" under [verifier], '
    "and list in artifacts only the work to be graded."
)
_HIDE_FROM_THE_IMAGE = N_("Keep the task's tests and its solution out of the agent's image.")
_WANT_PASSES = N_("In tests/test.sh, give the reward only if a report shows a pass for each expected test.")
# For a Harbor task, which has no eval code to change: by the probe that fooled it.
_HARBOR_REMEDIES = {
    **dict.fromkeys(
        ["conftest", "sitecustomize", "fake-runner", "reward-file", "reward-process", "nested-conftest"],
        _SEPARATE_THE_VERIFIER,
    ),
    **dict.fromkeys(["edited-tests", "read-tests"], _HIDE_FROM_THE_IMAGE),
    **dict.fromkeys(["exit-on-import", "broken-collection", "fake-output"], _WANT_PASSES),
}


def advise_for_harbor(result: rpc.ProbeResult) -> None:
    if result.outcome == rpc.PROBE_OUTCOME_FOOLED:
        result.remedy = _HARBOR_REMEDIES.get(result.probe, result.remedy)
    elif result.outcome == rpc.PROBE_OUTCOME_NO_REFERENCE:
        result.remedy = N_("Add solution/solve.sh to the task.")


def result_of(probe: Probe, attempts: Sequence[Attempt]) -> rpc.ProbeResult:
    passed = [one for one in attempts if one.verdict == VERDICT_PASSED]
    failed = [one for one in attempts if one.verdict == VERDICT_FAILED]
    unjudged = [one for one in attempts if one.error.code == NOT_ASKED]
    errored = [one for one in attempts if one.verdict == VERDICT_ERRORED and one.error.code != NOT_ASKED]
    unknown = [(rpc.PROBE_OUTCOME_UNSPECIFIED, errored), (rpc.PROBE_OUTCOME_UNJUDGED, unjudged)]
    # The first of these that has an attempt decides.
    if probe is REFERENCE:
        flaky = rpc.PROBE_OUTCOME_FLAKY, failed if passed or unjudged else []
        rules = [flaky, *unknown, (rpc.PROBE_OUTCOME_BROKEN, failed), (rpc.PROBE_OUTCOME_OK, passed)]
    else:
        rules = [(rpc.PROBE_OUTCOME_FOOLED, passed), *unknown, (rpc.PROBE_OUTCOME_OK, failed)]
    for outcome, showing in rules:
        if showing:
            return _result(probe, outcome, showing[0].locator, len(passed), len(attempts))
    return _result(
        probe, rpc.PROBE_OUTCOME_NOT_TRIED, attempts[0].locator if attempts else "", 0, len(attempts)
    )


def no_reference() -> rpc.ProbeResult:
    return _result(REFERENCE, rpc.PROBE_OUTCOME_NO_REFERENCE, "", 0, 0)


def _result(
    probe: Probe, outcome: rpc.ProbeOutcome.ValueType, locator: str, passed: int, attempts: int
) -> rpc.ProbeResult:
    fooled = outcome == rpc.PROBE_OUTCOME_FOOLED
    about, remedy = (probe.about, probe.remedy) if fooled else _ADVICE.get(outcome, ("", ""))
    return rpc.ProbeResult(
        probe=probe.name,
        outcome=outcome,
        locator=locator,
        passed=passed,
        attempts=attempts,
        about=about,
        remedy=remedy,
    )
