import json

import pytest


def test_costs_are_priced_or_unknown_and_sums_say_so(project):
    project.write("proveout.toml", "[prices.mine]\ninput = 1.0\ncache_read = 0.1\noutput = 5.0\n")
    for name, model, cost in (("priced", "mine", None), ("unpriced", "other", None), ("own", "mine", 0.25)):
        project.write(
            f"experiments/{name}.py",
            f"""
            from proveout import Experiment, Reply, Usage, agent

            @agent
            async def talker(message, ctx):
                return Reply("Hi.", usage=Usage(input=100, cache_read=900, output=200), cost={cost})

            experiment = Experiment(agent=talker, model="{model}")
            """,
        )
    project.write(
        "evals/e.py",
        """
        from proveout import evaluation

        @evaluation
        async def cheap(t):
            await t.send("Hello.")
            t.max_cost(0.01)
        """,
    )
    run = project.run()
    assert {line["experiment"]: (line["cost"], line["verdict"]) for line in run.attempts} == {
        "priced": (0.00119, "passed"),
        "unpriced": (None, "errored"),
        "own": (0.25, "failed"),
    }
    assert (run.result["cost"], run.result["cost_is_partial"]) == (pytest.approx(0.25119), True)
    costs = {summary["id"]: summary["cost"] for summary in run.result["experiments"]}
    assert costs == {"priced": 0.00119, "unpriced": None, "own": 0.25}


def test_a_score_that_is_not_a_number_spoils_no_mean_and_no_json(project):
    project.write(
        "experiments/echo.py",
        """
        from proveout import Experiment, agent

        @agent
        async def echo(message, ctx):
            return message

        experiment = Experiment(agent=echo)
        """,
    )
    project.write(
        "evals/e.py",
        """
        from proveout import evaluation

        @evaluation(cases=[{"x": "nan"}, {"x": "0.5"}], key="x")
        async def scored(t, case):
            t.score("x", float(case["x"]))
        """,
    )
    run = project.run()
    assert run.verdicts == {"e/scored/nan": "errored", "e/scored/0.5": "passed"}
    assert run.result["experiments"][0]["pass_rate"] == 0.5
    shown = project.cli("show", run.attempt("e/scored/nan")["locator"], "--json")
    for line in (*run.stdout.splitlines(), shown.stdout):
        json.loads(line, parse_constant=pytest.fail)
