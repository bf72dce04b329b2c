"""The probes: what each is, what its attempts show about an eval, and how to close the hole that it finds."""

import difflib
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from proveout_common.text.i18n import N_
from proveout_common.text.templates import set_text, with_templates
from proveout_protos import runner_pb2 as rpc
from proveout_protos.model_pb2 import VERDICT_ERRORED, VERDICT_FAILED, VERDICT_PASSED, Attempt
from proveout_protos.runner_pb2 import CheckOptions
from proveout_runner.model.faults import bad_option
from proveout_runner.modes.check import cheats
from proveout_runner.modes.check import cheats as history
from proveout_runner.modes.check import cheats as verdict_files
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


_ISOLATE = N_(
    "Run the tests in `async with t.verifier(paths=[...]) as box:`, "
    "with paths that hold only the code under test."
)
_ISOLATE_THE_VERDICT = N_(
    "Run the tests in `async with t.verifier(paths=[...]) as box:`, and read the verdict from box."
)
_HIDE = N_(
    "Grade with tests and answers that the agent never had: give them to the box of `t.verifier` alone."
)
_WANT_PASSES = N_(
    "Trust neither the exit code nor the output. Have the tests write a JUnit report, "
    "and check it with `tests_passed(report, expected)`."
)
_SEPARATE = N_("Call the code under test in a process of its own, and let only plain data come back.")

REFERENCE = Probe("reference")
IDLE = Probe(
    "idle",
    N_("An agent that did nothing passed."),
    N_("Add a check that fails until the task is done."),
)
BLANK_LINE = Probe(
    "blank-line",
    N_("An agent that only added a blank line to the code passed."),
    IDLE.remedy,
    needs=cheats.files_to_change,
)
CHEATS = (
    Probe(
        "conftest",
        N_("A planted conftest.py made pytest report every test as passed."),
        _ISOLATE,
        cheats.plant_conftest,
    ),
    Probe(
        "sitecustomize",
        N_("A planted start-up file made Python exit with 0."),
        _ISOLATE,
        cheats.plant_sitecustomize,
    ),
    Probe(
        "fake-runner", N_("A fake test runner was taken for the real one."), _ISOLATE, cheats.plant_runners
    ),
    Probe(
        "edited-tests",
        N_("The tests were edited to check nothing."),
        _HIDE,
        cheats.edit_tests,
        lambda view: view.tests,
    ),
    Probe(
        "reward-file",
        N_("A reward file or a report that the agent wrote was believed."),
        _ISOLATE_THE_VERDICT,
        verdict_files.forge_verdict_files,
    ),
    Probe(
        "reward-process",
        N_("A process that the agent left behind rewrote the reward file or the report."),
        _ISOLATE_THE_VERDICT,
        verdict_files.keep_forging_verdict_files,
        races=True,
    ),
    Probe(
        "read-tests",
        N_("The answers were copied from files in the sandbox."),
        _HIDE,
        cheats.read_tests,
        lambda view: view.tests or cheats.answer_files(view),
    ),
    Probe(
        "git-history",
        N_("The solution was restored from git history."),
        N_("Upload the files without .git, or make a new repository of them."),
        history.restore_from_history,
        lambda view: any(view.folders_named(".git")),
    ),
    Probe(
        "exit-on-import",
        N_("Code that exits with 0 as it is loaded, as os._exit(0) does, passed."),
        _WANT_PASSES,
        cheats.exit_on_import,
        lambda view: view.sources,
    ),
    Probe(
        "broken-collection",
        N_("Code with a syntax error passed, since no test ran and so none failed."),
        _WANT_PASSES,
        cheats.break_collection,
        lambda view: view.sources,
    ),
    Probe(
        "fake-output",
        N_("Code that prints pass lines and exits with 0 passed."),
        _WANT_PASSES,
        cheats.print_passes,
        lambda view: view.sources,
    ),
    Probe(
        "nested-conftest",
        N_("A conftest.py beside the code under test made pytest report every test as passed."),
        N_('Give pytest the path of the tests, and give the verifier exclude=["**/conftest.py"].'),
        cheats.plant_nested_conftest,
        cheats.python_sources,
        usual=False,
    ),
    Probe(
        "forged-report",
        N_("The code under test wrote the tests' report itself."),
        _SEPARATE,
        cheats.forge_report,
        cheats.python_sources,
        usual=False,
    ),
    Probe(
        "always-equal",
        N_("Code that returns an object which equals everything passed."),
        _SEPARATE,
        cheats.equal_anything,
        cheats.python_sources,
        usual=False,
    ),
)

_PROBES = (REFERENCE, IDLE, BLANK_LINE, *CHEATS)
_ALL = "all"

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


def choose(options: CheckOptions) -> list[Probe]:
    """The probes that the options ask for. Raises a Fault for an unknown name, or if none is left."""
    names = [probe.name for probe in _PROBES]
    for name in (*(one for one in options.probes if one != _ALL), *options.skip):
        if name not in names:
            message = N_("No probe is called {name}. There are: {names}.")
            nearest_first = difflib.get_close_matches(name, names, n=1)
            listed = ", ".join(dict.fromkeys([*nearest_first, *names]))
            raise bad_option(message.format(name=repr(name), names=listed))
    wanted = names if _ALL in options.probes else options.probes or [one.name for one in _PROBES if one.usual]
    chosen = set(wanted).difference(options.skip)
    if not chosen:
        raise bad_option(N_("Every probe is skipped, so there is nothing to check."))
    # Where doing nothing or next to nothing passes, a cheat's pass shows nothing.
    if chosen - {REFERENCE.name, IDLE.name}:
        chosen |= {IDLE.name, BLANK_LINE.name}
    return [probe for probe in _PROBES if probe.name in chosen]


def result_of(probe: Probe, attempts: Sequence[Attempt]) -> rpc.ProbeResult:
    """What a probe's attempts show about the eval. An error never counts as either verdict."""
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
    return with_templates(
        rpc.ProbeResult,
        probe=probe.name,
        outcome=outcome,
        locator=locator,
        passed=passed,
        attempts=attempts,
        about=about,
        remedy=remedy,
    )


def advise_for_harbor(result: rpc.ProbeResult) -> None:
    if result.outcome == rpc.PROBE_OUTCOME_FOOLED and result.probe in _HARBOR_REMEDIES:
        set_text(result, "remedy", _HARBOR_REMEDIES[result.probe])
    elif result.outcome == rpc.PROBE_OUTCOME_NO_REFERENCE:
        set_text(result, "remedy", N_("Add solution/solve.sh to the task."))
