"""Which edits change the digests of an experiment's code."""

import pytest

FILE = "experiments/x.py"

PROJECT = {
    FILE: """
        from pathlib import Path
        from proveout.sandboxes import local
        from _settings import BUDGET, GREETING

        RUNS = 2
        MODEL = "small"
        PAUSE = 5
        SYSTEM = Path("system.txt").read_text()

        @agent(name="mine", version="1")
        async def mine(message, ctx):
            return GREETING + SYSTEM + message * PAUSE

        def start(): print("up")
        def install(sandbox): print("installing")

        experiment = Experiment(
            agent=mine,
            model=MODEL,
            flags={"style": "terse"},
            sandbox=local(env={"LEVEL": "low"}, setup=install),
            runs=RUNS,
            timeout=PAUSE,
            budget=BUDGET,
            setup=start,
        )
    """,
    "_settings.py": "BUDGET = 3.0\nGREETING = 'Hello'\n",
    "system.txt": "Be brief.",
}

EDITS = {
    "runs": ((FILE, "RUNS = 2", "RUNS = 5"), set()),
    "runs, written in place": ((FILE, "runs=RUNS", "runs=7"), set()),
    "a budget in another module": (("_settings.py", "3.0", "9.0"), set()),
    "more limits": ((FILE, "runs=RUNS", "max_concurrency=1, early_exit=True, description='New'"), set()),
    "a predicate": ((FILE, "runs=RUNS", "evals=lambda e: 'a' in e.tags"), set()),
    "the model, which counts by value": ((FILE, "small", "large"), set()),
    "flags, which count by value": ((FILE, "terse", "wordy"), set()),
    "the sandbox's settings, which count by value": ((FILE, "low", "high"), set()),
    "the version, which counts by value": ((FILE, '"1"', '"2"'), set()),
    "the agent": ((FILE, "message * PAUSE", "message * 2"), {"agent code"}),
    "a constant that the agent shares with the timeout": ((FILE, "PAUSE = 5", "PAUSE = 6"), {"agent code"}),
    "the agent's module": (("_settings.py", "Hello", "Hi"), {"module _settings"}),
    "the agent's file": (("system.txt", "brief", "terse"), {"file system.txt"}),
    "a hook": ((FILE, '"up"', '"ready"'), {"hooks"}),
    "a hook's role": ((FILE, "setup=start", "teardown=start"), {"hooks"}),
    "the sandbox's hook": ((FILE, "installing", "fetching"), {"hooks"}),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_shows_in_its_own_part_or_in_none(checkout, edit):
    change, parts = EDITS[edit]
    assert checkout.write(PROJECT).changed_by("x", change) == parts


def test_an_agent_from_another_experiment_ignores_that_experiment(checkout):
    checkout.write(
        PROJECT | {"experiments/y.py": "from experiments.x import mine\nexperiment = Experiment(mine)"}
    )
    assert checkout.changed_by("y", (FILE, "RUNS = 2", "RUNS = 3"), (FILE, '"up"', '"on"')) == set()
    assert checkout.changed_by("y", (FILE, "* PAUSE", "* 2")) == {"module experiments.x"}


def test_a_variant_takes_the_hooks_of_its_base(checkout):
    variant = """
        from dataclasses import replace
        from experiments.x import experiment as base
        experiment = replace(base, runs=3)
    """
    checkout.write(PROJECT | {"experiments/y.py": variant})
    assert checkout.changed_by("y", ("experiments/y.py", "runs=3", "runs=4")) == set()
    assert checkout.changed_by("y", ("experiments/y.py", "runs=4", "runs=4, attempt_budget=2")) == set()
    assert checkout.changed_by("y", (FILE, '"up"', '"on"')) == {"module experiments.x"}


FACTORIES = """
    from proveout import Experiment
    def by_name(word, runs=1):
        return Experiment(agent=lambda message, ctx: word, runs=runs)
    def by_spreading(word, **settings):
        return Experiment(agent=lambda message, ctx: word, **settings)
    def using_it(word, runs=1):
        return Experiment(agent=lambda message, ctx: word * runs, runs=runs)
    def using_all(word, **settings):
        return Experiment(agent=lambda message, ctx: word + str(settings), **settings)
"""


@pytest.mark.parametrize(
    ("factory", "parts"),
    [
        ("by_name", set()),
        ("by_spreading", set()),
        ("using_it", {"agent code"}),
        ("using_all", {"agent code"}),
    ],
)
def test_runs_given_to_a_factory_count_only_if_the_agent_sees_them(checkout, factory, parts):
    source = f"from _make import {factory}\nexperiment = {factory}('OLD', runs=2)\n"
    checkout.write({FILE: source, "_make.py": FACTORIES})
    assert checkout.changed_by("x", (FILE, "runs=2", "runs=3")) == parts
    assert checkout.changed_by("x", (FILE, "OLD", "NEW")) == {"agent code"}


@pytest.mark.parametrize(
    "source",
    [
        "import functools\ndef say(word, message, ctx): ...\n"
        "experiment = Experiment(agent=functools.partial(say, 'OLD'))",
        "class Bot:\n    def __init__(self, word): ...\n    def __call__(self, message, ctx): ...\n"
        "experiment = Experiment(agent=Bot('OLD'))",
        "settings = {'agent': lambda message: 'OLD'}\nexperiment = Experiment(**settings)",
        "if True:\n    experiment = Experiment(agent=lambda message: 'OLD')",
        "@agent(classify_failure=lambda error: 'OLD')\ndef a(message): ...\nexperiment = Experiment(a)",
    ],
)
def test_an_agent_counts_however_it_is_put_together(checkout, source):
    assert checkout.write({FILE: source}).changed_by("x", (FILE, "OLD", "NEW")) == {"agent code"}


def test_a_built_in_agent_has_no_code(checkout):
    source = """
        from proveout.agents import command
        from proveout.sandboxes import local
        experiment = Experiment(agent=command(["cat"]), sandbox=local())
    """
    assert checkout.write({FILE: source}).parts()["x"].keys() == {"program cat"}
