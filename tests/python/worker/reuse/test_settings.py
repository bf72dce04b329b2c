"""The endpoints and the settings that a verdict depends on, and those that it does not."""

import pytest

from proveout.testing import ModelServer
from tests.support.judge_server import verdict
from tests.support.served import TOKEN, Served

EVALS = """
    from proveout import evaluation
    from proveout.expect import satisfies

    @evaluation
    async def plain(t):
        await t.send("hi")
        t.succeeded()

    @evaluation
    async def capped(t):
        await t.send("hi")
        t.max_cost(2)

    @evaluation
    async def looks(t):
        t.check((await t.send("hi")).cost, satisfies(lambda cost: cost < 2))
"""
EXPERIMENT = """
    from proveout import Experiment, Reply, Usage
    from proveout.agents import chat, command
    from proveout.sandboxes import local

    async def talk(message, ctx):
        return Reply("hi", usage=Usage(input=1_000_000, output=0), cost=ctx.flags.get("cost"))

    experiment = Experiment({})
"""
PRICES = "[prices.m]\ninput = {}\noutput = 1\n[prices.other]\ninput = {}\n"


def write(project, **experiments):
    project.write("evals/e.py", EVALS)
    for name, arguments in experiments.items():
        project.write(f"experiments/{name}.py", EXPERIMENT.format(arguments))


def to_run(project, *words, env=None):
    lines = project.run("--dry-run", *words, env=env).lines
    planned = (line for line in lines if line["type"] == "plan" and line["action"] == "run")
    return {f"{line['experiment']} {line['eval']}": line["reason"] for line in planned}


def test_a_price_reruns_only_the_attempts_whose_verdict_can_rest_on_it(project):
    write(
        project,
        listed='talk, model="m"',
        own='talk, model="m", flags={"cost": 1}',
        limited='talk, model="m", attempt_budget=2, evals=["e/plain"]',
    )
    project.write("proveout.toml", PRICES.format(1, 1))
    assert project.run().code == 0
    project.write("proveout.toml", PRICES.format(1, 3))
    assert to_run(project) == {}

    project.write("proveout.toml", PRICES.format(3, 3))

    changed = ("listed e/capped", "listed e/looks", "limited e/plain")
    assert to_run(project) == dict.fromkeys(changed, "price m changed")
    assert project.run("listed").verdicts == {"e/plain": "passed", "e/capped": "failed", "e/looks": "failed"}
    assert project.cli("accept", "price m").code == 0
    assert to_run(project) == {}


def test_a_regrade_passes_nothing_at_an_old_price(project):
    write(project, x='talk, model="m", evals=["e/plain"]')
    project.write("proveout.toml", PRICES.format(1, 1))
    assert project.run().code == 0
    project.write("evals/e.py", EVALS.replace("t.succeeded()", "t.max_cost(2)"))
    assert project.cli("regrade").code == 0
    project.write("proveout.toml", PRICES.format(3, 1))

    assert to_run(project) == {"x e/plain": "price m changed"}
    (attempt,) = project.cli("regrade", "--json").attempts

    assert attempt["error"]["code"] == "replay-diverged"
    assert "the price of m has changed" in attempt["error"]["message"]


def test_the_ledgers_and_the_receivers_settings_count_and_the_others_do_not(project):
    write(project, bare='talk, evals=["e/plain"]', boxed='talk, sandbox=local(), evals=["e/plain"]')
    assert project.run().code == 0
    ledger = {"boxed e/plain": "ledger settings changed"}
    changes = {
        "max_concurrency = 3\nkeep_sandbox_for = 5\n[ledger]\ndefault_excludes = true": {},
        '[ledger]\nexclude = ["*.log"]': ledger,
        "[ledger]\ndefault_excludes = false": ledger,
        '[tracing]\nlisten = "127.0.0.1:0"': dict.fromkeys(
            ("bare e/plain", *ledger), "tracing settings changed"
        ),
    }
    for settings, expected in changes.items():
        project.write("proveout.toml", settings)
        assert to_run(project) == expected, settings


JUDGED = """
    from proveout import evaluation

    @evaluation
    async def openly(t):
        await t.send("hi")
        t.judge.closed_qa("Is it kind?")

    @evaluation
    async def covertly(t):
        await t.send("hi")
        getattr(t, "".join(["jud", "ge"])).closed_qa("Is it kind?")
"""


def test_another_endpoint_reruns_those_that_ask_it_and_a_rotated_key_none(project):
    write(
        project,
        chats='chat(), model="m", evals=["e/plain"]',
        boxed='command(["true"], api_key_env="OPENAI_API_KEY"), sandbox=local(), evals=["e/plain"]',
        judged='talk, evals=["j", "e/plain"]',
    )
    project.write("evals/j.py", JUDGED)
    project.write("proveout.toml", '[judge]\nmodel = "j"')

    def env(url, key="sk-first-0123456789abcdef"):
        return {"OPENAI_BASE_URL": f"{url}?api_key={key}", "OPENAI_API_KEY": key}

    with ModelServer(lambda _: verdict(1)) as server:
        assert project.run(env=env(server.base_url)).code == 0

    assert to_run(project, env=env(server.base_url + "/", "sk-second-fedcba9876543210")) == {}
    assert to_run(project, env=env(server.origin + "/other/v1")) == {
        **dict.fromkeys(("chats e/plain", "boxed e/plain"), "model endpoint changed"),
        **dict.fromkeys(("judged j/openly", "judged j/covertly"), "judge endpoint changed"),
    }


def test_a_served_judge_says_which_endpoint_it_asks(project, tmp_path):
    write(project, x='talk, evals=["j/openly"]')
    project.write("evals/j.py", JUDGED)
    project.write("proveout.toml", '[judge]\nmodel = "j"')

    def serve(url):
        allowed = f"{url} OPENAI_API_KEY"
        return Served(
            "judge", tmp_path, OPENAI_BASE_URL=url, OPENAI_API_KEY="k", PROVEOUT_ALLOW_ENDPOINTS=allowed
        )

    project.env["PROVEOUT_TOKEN"] = TOKEN
    with (
        ModelServer(lambda _: verdict(1)) as model,
        serve(model.base_url) as one,
        serve(f"{model.origin}/b") as other,
    ):
        project.env["PROVEOUT_JUDGE_ADDRESS"] = one.address
        assert project.run().code == 0
        assert to_run(project, env={"OPENAI_BASE_URL": f"{model.origin}/mine"}) == {}
        assert to_run(project, env={"PROVEOUT_JUDGE_ADDRESS": other.address}) == {
            "x j/openly": "judge endpoint changed"
        }


def test_a_served_runner_accepts_a_change(project, tmp_path):
    write(project, x='talk, model="m", evals=["e/plain"]')
    with Served("runner", tmp_path) as runner:
        project.env |= {"PROVEOUT_TOKEN": TOKEN, "PROVEOUT_RUNNER_ADDRESS": runner.address}
        assert project.run().code == 0
        write(project, x='talk, model="n", evals=["e/plain"]')
        assert to_run(project) == {"x e/plain": "model changed"}
        assert project.cli("accept", "model").code == 0
        assert to_run(project) == {}


def test_a_budget_trusts_only_the_costs_of_todays_conditions(project):
    project.write(
        "evals/e.py",
        EVALS.replace("@evaluation\n", "@evaluation(cases=[{}] * 4)\n").replace("(t)", "(t, case)"),
    )
    project.write("experiments/x.py", EXPERIMENT.format('talk, model="m"'))
    project.write("proveout.toml", PRICES.format(0.01, 1))
    assert project.run().code == 0
    assert project.run("--force", "--budget", "0.005").result["cost"] == pytest.approx(0.01)

    project.write("proveout.toml", PRICES.format(1, 1))

    assert project.run("--force", "--budget", "2").result["cost"] == pytest.approx(2)
