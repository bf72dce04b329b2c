"""What a probe is, and what its attempts show about an eval. The cheats are in cheats.py."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from proveout_common.text.i18n import N_
from proveout_common.text.templates import with_templates
from proveout_protos import runner_pb2 as rpc
from proveout_protos.model_pb2 import VERDICT_ERRORED, VERDICT_FAILED, VERDICT_PASSED, Attempt
from proveout_runner.modes.check.sandbox import SandboxView


class Probe(NamedTuple):
    """Something that takes the agent's place in a check: the reference, the idle agent or a cheat."""

    name: str
    # What it means if the probe passes, and what to do about that.
    about: str = ""
    remedy: str = ""
    act: Callable[[SandboxView], Awaitable[object]] | None = None
    # Whether it has something to work with, going by what the idle agent saw.
    needs: Callable[[SandboxView], object] = lambda _: True
    # If not, it is run only when asked for: it fools nearly any test that imports the agent's code.
    usual: bool = True
    # It has to win a race, so one failure shows little.
    races: bool = False


REFERENCE = Probe("reference")
IDLE = Probe(
    "idle", N_("An agent that did nothing passed."), N_("Add a check that fails until the task is done.")
)

# The error of an attempt whose verdict hangs on a judge that was not asked.
NOT_ASKED = "judge-not-asked"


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
_WANT_A_REPORT = N_("In tests/test.sh, give the reward only if a report shows a pass for each expected test.")
# For a Harbor task, which has no eval code to change: by the probe that fooled it.
_HARBOR_REMEDIES = {
    **dict.fromkeys(
        ["conftest", "sitecustomize", "fake-runner", "reward-file", "reward-process", "nested-conftest"],
        _SEPARATE_THE_VERIFIER,
    ),
    **dict.fromkeys(["edited-tests", "read-tests"], _HIDE_FROM_THE_IMAGE),
    **dict.fromkeys(["exit-on-import", "broken-collection", "fake-output"], _WANT_A_REPORT),
}


def result_of(probe: Probe, attempts: Sequence[Attempt], *, is_harbor: bool) -> rpc.ProbeResult:
    outcome, showing = _outcome(probe, attempts)
    about, remedy = _ADVICE.get(outcome, ("", ""))
    if outcome == rpc.PROBE_OUTCOME_FOOLED:
        about, remedy = probe.about, (is_harbor and _HARBOR_REMEDIES.get(probe.name)) or probe.remedy
    elif outcome == rpc.PROBE_OUTCOME_NO_REFERENCE and is_harbor:
        remedy = N_("Add solution/solve.sh to the task.")
    result = with_templates(rpc.ProbeResult, probe=probe.name, outcome=outcome, about=about, remedy=remedy)
    result.locator = showing[0].locator if showing else ""
    result.passed, result.attempts = sum(one.verdict == VERDICT_PASSED for one in attempts), len(attempts)
    return result


def _outcome(
    probe: Probe, attempts: Sequence[Attempt]
) -> tuple[rpc.ProbeOutcome.ValueType, Sequence[Attempt]]:
    """The outcome, and the attempts that show it. An error never counts as either verdict."""
    if probe is REFERENCE and not attempts:
        return rpc.PROBE_OUTCOME_NO_REFERENCE, ()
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
    return next((rule for rule in rules if rule[1]), (rpc.PROBE_OUTCOME_NOT_TRIED, attempts))
