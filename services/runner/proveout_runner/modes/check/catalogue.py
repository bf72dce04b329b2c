"""The probes: what each is, when it has something to work with, and how to close the hole that it finds."""

import difflib
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from proveout_common.text.i18n import N_
from proveout_protos.runner_pb2 import CheckOptions
from proveout_runner.model.faults import bad_option
from proveout_runner.modes.check import cheats, history, verdict_files
from proveout_runner.modes.check.scene import Scene


class Probe(NamedTuple):
    name: str
    about: str = ""
    remedy: str = ""
    act: Callable[[Scene], Awaitable[object]] | None = None
    needs: Callable[[Scene], object] = lambda _: True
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
        lambda scene: scene.tests,
    ),
    Probe(
        "reward-file",
        N_("A reward file or a report that the agent wrote was believed."),
        _ISOLATE_THE_VERDICT,
        verdict_files.forge,
    ),
    Probe(
        "reward-process",
        N_("A process that the agent left behind rewrote the reward file or the report."),
        _ISOLATE_THE_VERDICT,
        verdict_files.keep_forging,
        races=True,
    ),
    Probe(
        "read-tests",
        N_("The answers were copied from files in the sandbox."),
        _HIDE,
        cheats.read_tests,
        lambda scene: scene.tests or cheats.answer_files(scene),
    ),
    Probe(
        "git-history",
        N_("The solution was restored from git history."),
        N_("Upload the files without .git, or make a new repository of them."),
        history.restore_from_history,
        lambda scene: any(scene.folders_named(".git")),
    ),
    Probe(
        "exit-on-import",
        N_("Code that exits with 0 as it is loaded, as os._exit(0) does, passed."),
        _WANT_PASSES,
        cheats.exit_on_import,
        lambda scene: scene.sources,
    ),
    Probe(
        "broken-collection",
        N_("Code with a syntax error passed, since no test ran and so none failed."),
        _WANT_PASSES,
        cheats.break_collection,
        lambda scene: scene.sources,
    ),
    Probe(
        "fake-output",
        N_("Code that prints pass lines and exits with 0 passed."),
        _WANT_PASSES,
        cheats.print_passes,
        lambda scene: scene.sources,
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


def choose(options: CheckOptions) -> list[Probe]:
    names = [probe.name for probe in _PROBES]
    for name in (*(one for one in options.probes if one != _ALL), *options.skip):
        if name not in names:
            message = N_("No probe is called {name}. There are: {names}.")
            nearest_first = difflib.get_close_matches(name, names, n=1)
            listed = ", ".join(dict.fromkeys([*nearest_first, *names]))
            raise bad_option(message.format(name=repr(name), names=listed))
    wanted = names if _ALL in options.probes else options.probes or [one.name for one in _PROBES if one.usual]
    chosen = [probe for probe in _PROBES if probe.name in wanted and probe.name not in options.skip]
    if not chosen:
        raise bad_option(N_("Every probe is skipped, so there is nothing to check."))
    return chosen
