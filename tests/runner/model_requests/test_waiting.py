"""Time for which requests wait for the pace is not the agent's."""

import pytest

from proveout.testing import HttpError, Limits, ModelServer, Say

WAIT = 1.5


def test_requests_that_wait_side_by_side_are_in_no_duration(project):
    refused = set()

    def answer(request):
        if request.prompt in refused:
            return Say("Done.", delay=0.2)
        refused.add(request.prompt)
        return HttpError(429, headers={"retry-after-ms": str(WAIT * 1000)})

    with ModelServer(answer) as server:
        project.write(
            "experiments/x.py",
            f"""
            import asyncio, httpx
            from proveout import Experiment

            client = httpx.AsyncClient(base_url={server.base_url!r}, timeout=60)

            async def mine(message):
                bodies = ({{"model": "m", "messages": [{{"role": "user", "content": x}}]}} for x in "ab")
                sent = await asyncio.gather(*(client.post("/chat/completions", json=one) for one in bodies))
                return " ".join(str(one.status_code) for one in sent)

            experiment = Experiment(agent=mine)
            """,
        )
        project.write(
            "evals/e.py",
            """
            from proveout import evaluation

            @evaluation
            async def task(t):
                assert (await t.send("Go.")).text == "200 200"
            """,
        )
        (line,) = project.run().attempts
    shown = project.show(line)
    assert (line["verdict"], line["usage"]["requests"]) == ("passed", 2)
    assert min(request["waited"] for request in shown["requests"]) >= WAIT - 0.1
    passed = next(phase["duration"] for phase in shown["timing"] if phase["name"] == "eval.run")
    assert 0.2 <= shown["turns"][0]["duration"] <= passed - WAIT / 2
    assert line["duration"] <= passed - WAIT / 2


def test_a_request_over_the_keys_limit_is_not_held_against_the_agent(project):
    with ModelServer(["Done."], limits=Limits(tokens=100)) as server:
        project.write(
            "experiments/x.py",
            "from proveout import Experiment, agents\n"
            f"experiment = Experiment(agent=agents.chat(base_url={server.base_url!r}), model='m')",
        )
        project.write(
            "evals/e.py",
            """
            from proveout import evaluation

            @evaluation
            async def task(t):
                assert (await t.send("word " * 500)).text == "Done."
            """,
        )
        error = project.run().attempts[0]["error"]
        assert (error["code"], error["owner"]) == ("model-rate-limited", "infrastructure")
        assert len(server.requests) == 1
        server.limits = None
        assert project.run().attempts[0]["verdict"] == "passed"


@pytest.mark.parametrize(
    ("failure", "code"),
    [
        (HttpError(429, code="insufficient_quota", times=None), "model-quota-exhausted"),
        (HttpError(503, times=None), "model-error"),
    ],
    ids=["quota", "server"],
)
def test_an_outage_that_the_agent_hides_is_not_graded(project, failure, code):
    working = {"spare"}
    with ModelServer(lambda request: "Done." if request.model in working else failure) as server:
        project.write(
            "experiments/x.py",
            f"""
            import httpx
            from proveout import Experiment

            def mine(message):
                for model in message.split():
                    body = {{"model": model, "messages": [{{"role": "user", "content": "Go."}}]}}
                    if httpx.post("{server.base_url}/chat/completions", json=body).is_success:
                        return "Done."
                return "Sorry."

            experiment = Experiment(agent=mine)
            """,
        )
        project.write(
            "evals/e.py",
            """
            from proveout import evaluation

            @evaluation
            async def alone(t):
                assert "secret" not in (await t.send("usual")).text

            @evaluation
            async def falls_back(t):
                assert (await t.send("usual spare")).text == "Done."
            """,
        )
        run = project.run()
        assert run.verdicts == {"e/alone": "errored", "e/falls_back": "passed"}
        error = run.attempt("e/alone")["error"]
        assert (error["code"], error["owner"]) == (code, "infrastructure")
        working.add("usual")
        assert project.run().verdicts["e/alone"] == "passed"
