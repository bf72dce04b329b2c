"""Time for which requests wait for the pace is not the agent's."""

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
