"""What evals, experiments, agents and sandboxes accept, and how they reach the runner."""

import json

import pytest

from proveout import Experiment, agent, evaluation
from proveout.agents import command
from proveout.sandboxes import docker, local
from proveout_protos.agents_pb2 import CommandOptions
from proveout_protos.worker_pb2 import SandboxSpec


def echo(message, ctx):
    return message


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: evaluation(tag=["a"]), "Did you mean 'tags'?"),
        (lambda: evaluation(cases=[]), "cases is empty"),
        (lambda: evaluation(cases="a.csv"), "load_cases('a.csv')"),
        (lambda: evaluation(cases={"a": 1}), "an iterable of mappings"),
        (lambda: evaluation(cases=[{}, "a"]), "case 1 is of type str"),
        (lambda: evaluation([{}]), "by name"),
        (lambda: evaluation(key="id"), "Pass cases too"),
        (lambda: evaluation(cases=[{}], key=1), "a column's name"),
        (lambda: evaluation(tags=[1]), "a list of strings"),
        (lambda: evaluation(timeout=0), "above 0"),
        (lambda: evaluation(setup="make"), "a function"),
        (lambda: evaluation(judge={"modle": "m"}), "Did you mean 'model'?"),
        (lambda: evaluation(evaluation(echo)), "once"),
        (lambda: agent(versoin="1"), "Did you mean 'version'?"),
        (lambda: agent(version=1), "a string"),
        (lambda: Experiment(agnet=echo), "Did you mean 'agent'?"),
        (lambda: Experiment(echo, zzz=1), "The choices are: agent, attempt_budget, budget"),
        (lambda: Experiment("codex"), "a function or an agent"),
        (lambda: Experiment(command), "has to be called"),
        (lambda: Experiment(echo, sandbox=local), "has to be called"),
        (lambda: Experiment(echo, runs=True), "whole number"),
        (lambda: Experiment(echo, runs=0), "whole number"),
        (lambda: Experiment(echo, budget=float("nan")), "0 or more"),
        (lambda: Experiment(echo, strict="no"), "true or false"),
        (lambda: Experiment(echo, evals=[]), "nothing would run"),
        (lambda: Experiment(echo, flags={"a": object()}), "flags['a'] must be a JSON value"),
        (lambda: command("python agent.py"), "a list of strings"),
        (lambda: command(["a"], env={"KEY": None}), "env['KEY'] must be a string, but it is None"),
        (lambda: local(network="localhost:80"), "or a list such as"),
        (lambda: local(network=["*", "localhost"]), "hosts with ports"),
        (lambda: local(network=["*", "http://localhost:80"]), "hosts with ports"),
        (lambda: local(network=["example.test:443"]), "only with the internet"),
        (lambda: local(netwrok=False), "Did you mean 'network'?"),
        (lambda: docker(environments={"bare": {}}), "needs an image"),
        (lambda: docker("a", dockerfile="b"), "not both"),
        (lambda: docker("a", memory=512), "6 MiB or more"),
        (lambda: docker("a", memory="lots"), '"2g"'),
        (lambda: docker("a", workdir="work"), "absolute"),
        (lambda: docker("a", environments={"big": {"memroy": "2g"}}), "Did you mean 'memory'?"),
        (lambda: docker("a", environments={"big": {"cpus": 0}}), "In environments['big']: cpus"),
    ],
)
def test_a_wrong_argument_says_what_is_wanted(declare, words):
    with pytest.raises((TypeError, ValueError)) as raised:
        declare()
    assert words in str(raised.value)


def test_decorated_functions_can_still_be_called():
    assert agent(echo)("a", None) == evaluation(tags="x")(echo)("a", None) == "a"


def test_an_eval_s_settings_reach_the_catalog(checkout):
    source = '''
        @evaluation(cases=({"n": n} for n in "ab"), tags="slow", timeout=5, teardown=print, judge="small")
        async def e(t, case):
            """Counts.

            At length."""
    '''
    catalog = checkout.write({"evals/a.py": source}).load().catalog
    (function,) = catalog.functions
    assert (function.case_keys, function.tags, function.timeout) == (["0", "1"], ["slow"], 5)
    assert (function.has_setup, function.has_teardown, function.uses_judge) == (False, True, True)
    assert (function.judge.model, function.description, function.source.line) == ("small", "Counts.", 2)
    assert catalog.sources == {"evals/a.py": (checkout.root / "evals/a.py").read_text()}


def test_an_environment_is_laid_over_the_sandbox_s_settings(checkout):
    source = """
        from proveout.agents import command
        from proveout.sandboxes import docker
        def install(sandbox): ...
        experiment = Experiment(
            agent=command(["cat"], env={"C": "3"}),
            flags={"n": 1},
            sandbox=docker(
                image="base", env={"A": "1", "B": "1"}, setup="true", memory="1.5g", network=False, user=0,
                environments={"own": {"dockerfile": "Dockerfile", "env": {"B": "2"}, "setup": install}},
            ),
        )
    """
    evals = "@evaluation\ndef plain(t): ...\n@evaluation(environment='own')\ndef own(t): ..."
    project = checkout.write({"experiments/x.py": source, "evals/a.py": evals, "Dockerfile": ""}).load()
    (spec,) = project.catalog.experiments
    both = {"provider": "docker", "memory_bytes": 3 * 2**29, "network": False, "user": "0"}
    assert spec.sandbox == SandboxSpec(
        settings=both | {"image": "base", "env": {"A": "1", "B": "1"}}, setup_scripts=["true"]
    )
    assert spec.environments["own"] == SandboxSpec(
        settings=both | {"dockerfile": str(checkout.root / "Dockerfile"), "env": {"A": "1", "B": "2"}},
        has_setup=True,
    )
    assert spec.agent.command == CommandOptions(argv=["cat"], env={"C": "3"})
    assert json.loads(spec.flags_json) == {"n": 1}
    assert project.sandbox_setup("x", "a/plain") is None
    assert project.sandbox_setup("x", "a/own").__name__ == "install"
