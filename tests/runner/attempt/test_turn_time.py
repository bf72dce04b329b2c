"""A turn's duration is the agent's own time, whatever proveout is doing meanwhile."""

import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from proveout.testing import HttpError, ModelServer, Say

WORK, STALL = 0.3, 2
EVALS = """
    import signal

    everyone = asyncio.Barrier({count})

    async def stall_the_runner():
        await asyncio.sleep({work} / 3)
        os.kill(os.getppid(), signal.SIGSTOP)
        try:
            await asyncio.sleep({stall})
        finally:
            os.kill(os.getppid(), signal.SIGCONT)

    @evaluation
    async def quick(t):
        is_first = await everyone.wait() == 0
        turn, *_ = await asyncio.gather(t.send("go"), *[stall_the_runner()] if is_first else [])
        # The kernel's clock may count in hundredths of a second.
        assert {work} - 0.02 <= turn.duration < {stall}
"""
FUNCTIONS = f"""
    from proveout.agents import chat, http

    USED = dict(usage=Usage(input=10, output=1), model="gpt-4o")

    def plain(message):
        time.sleep({WORK})
        return Reply("done", **USED)

    async def awaiting(message):
        await asyncio.sleep({WORK})
        return Reply("done", **USED)

    def in_its_sandbox(message, ctx):
        ctx.sandbox.run(["sleep", "{WORK}"])
        ctx.sandbox.write("note", "done")
        return "done"
"""


class SlowAgent(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response_only(200)
        self.send_header("content-type", "text/plain")
        self.end_headers()
        time.sleep(WORK)
        self.wfile.write(b"done")


@pytest.fixture
def deployed():
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowAgent) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def durations(project):
    lines = project.cli("export", "--evidence").lines
    return {line["experiment"]: line["turns"][0]["duration"] for line in lines}


def test_a_stalled_runner_and_a_rate_limit_are_in_no_turn_nor_in_its_regrade(project, write, deployed):
    answer = Say("done", delay=WORK)
    limit = HttpError(429, "Slow down.", headers={"retry-after": str(STALL)})
    with ModelServer([answer]) as model, ModelServer([limit, answer]) as limited:
        experiments = {
            "plain": "plain",
            "awaiting": "awaiting",
            "sandboxed": "in_its_sandbox, sandbox=local()",
            "command": f"command(['sleep', '{WORK}']), sandbox=local()",
            "http": f"http({deployed!r})",
            "chat": f"chat(base_url={model.base_url!r}), model='gpt-4o'",
            "limited": f"chat(base_url={limited.base_url!r}), model='gpt-4o'",
        }
        for name, settings in experiments.items():
            write(f"experiments/{name}.py", f"{FUNCTIONS}\n    experiment = Experiment(agent={settings})")
        write("evals/e.py", EVALS.format(count=len(experiments), work=WORK, stall=STALL))

        ran = project.run("--max-concurrency", "10")

    first = durations(project)
    assert [line["error"] for line in ran.attempts] == [None] * len(experiments), ran
    assert ran.code == 0, first

    write("evals/e.py", "@evaluation\nasync def quick(t):\n    await t.send('go')\n    t.succeeded()")
    regraded = project.cli("regrade", "--json")
    assert [line["verdict"] for line in regraded.attempts] == ["passed"] * len(experiments), regraded
    assert durations(project) == first


def test_what_proveout_loads_on_first_use_is_loaded_before_the_turns_that_it_would_hold_up(project, write):
    write(
        "experiments/x.py",
        """
        import sys

        async def agent(message):
            return str("jsonschema" in sys.modules)

        experiment = Experiment(agent=agent)
        """,
    )
    write("evals/e.py", "@evaluation\nasync def ask(t):\n    assert (await t.send('go')).text == 'True'")

    assert project.run().verdicts == {"e/ask": "passed"}
