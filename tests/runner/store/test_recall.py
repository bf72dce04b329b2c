"""A model request is paid for once, across edits and crashes, with the real OpenAI client."""

import contextlib
import threading

from proveout.testing import ModelServer, Say, Tokens, ToolCall
from tests.support.store_servers import query

AGENT = """
    import openai
    from proveout import agent

    client = openai.AsyncOpenAI(base_url="{url}", api_key="none")
    TOOLS = [{{"type": "function", "function": {{"name": "count", "parameters": {{"type": "object"}}}}}}]

    def count(step):
        return {tool}

    @agent
    async def counter(message):
        messages = [{{"role": "user", "content": message}}]
        while True:
            answer = await client.chat.completions.create(model="m", messages=messages, tools=TOOLS)
            said = answer.choices[0].message
            if not said.tool_calls:
                return said.content
            result = {{"role": "tool", "tool_call_id": said.tool_calls[0].id}}
            messages += [said.to_dict(), result | {{"content": count(len(messages) // 2 + 1)}}]
"""
EVAL = """
    from proveout import evaluation
    from proveout.expect import includes

    @evaluation(cases=[{{"id": str(n)}} for n in range({cases})], key="id")
    async def counts(t, case):
        t.check((await t.send("Count.")).text, includes("{word}"))
        t.called_tool("count")
"""
# Each request costs a dollar.
PRICES = "[prices.m]\ninput = 1000000\noutput = 0"
CALL = Say(tool_calls=[ToolCall("count")], usage=Tokens(input=1, output=1))
DONE = Say("Done.", usage=Tokens(input=1, output=1))


def write(project, server, *, tool="str(step)", word="Done", cases=1, settings=""):
    project.write("proveout.toml", PRICES)
    project.write("counter.py", AGENT.format(url=server.base_url, tool=tool))
    project.write("evals/a.py", EVAL.format(word=word, cases=cases))
    project.write(
        "experiments/e.py",
        f"""
        from counter import counter
        from proveout import Experiment

        experiment = Experiment(agent=counter, {settings})
        """,
    )


@contextlib.contextmanager
def sending(server, count):
    before = len(server.requests)
    yield
    assert len(server.requests) - before == count


def test_after_a_kill_at_step_15_of_20_one_request_is_paid_for_again(project, results, connect, tmp_path):
    results = results if "://" in results else str(tmp_path / results)
    reached, killed = threading.Event(), threading.Event()

    def stall(request):
        reached.set()
        killed.wait(60)
        return CALL

    with ModelServer([*[CALL] * 14, stall, *[CALL] * 4, DONE]) as server:
        write(project, server)
        running = project.start("run", "--results", results)
        assert reached.wait(60)
        running.kill()
        running.wait()
        killed.set()
        with sending(server, 6):
            run = project.run("--results", results)
    (attempt,) = run.attempts
    assert (attempt["verdict"], attempt["cost"], attempt["usage"]["requests"]) == ("passed", 20, 20)
    assert (run.result["cost"], run.result["recalled"]["requests"], run.result["recalled"]["cost"]) == (
        6,
        14,
        14,
    )
    assert attempt["recalled"] == run.result["recalled"] == run.result["experiments"][0]["recalled"]
    assert attempt["recalled"]["oldest"] < attempt["started_at"]
    assert "20 model answers" in project.cli("clean", "--all", "--yes", "--results", results).stdout
    assert connect().execute("SELECT count(*) FROM answers") == [(0,)]


def test_an_edit_pays_only_from_the_first_request_that_differs(project):
    with ModelServer([CALL, CALL, CALL, DONE]) as server:
        write(project, server, cases=3)
        with sending(server, 12):
            project.run()
        write(project, server, cases=3, word="Done.", tool="f'{step}'", settings="budget=5")
        with sending(server, 0):
            said = " ".join(project.cli("run").stdout.split())
        assert "3 passed" in said and "12 requests recalled" in said and "saved $12.00" in said
        assert "12 model requests (cost: $12.00) were recalled, from up to" in said
        write(project, server, cases=3, tool="str(min(step, 2))")
        with sending(server, 3):
            assert project.run().result["cost"] == 3
        assert "3 model answers" in project.cli("clean").stdout
        write(project, server, cases=3, tool="str(min(2, step))", settings="attempt_budget=2")
        with sending(server, 0):
            assert {one["error"]["code"] for one in project.run().attempts} == {"attempt-budget-spent"}


def test_what_force_and_rerun_replaced_does_not_come_back(project):
    texts = iter(["first", "second", "third"])
    with ModelServer([CALL, lambda request: next(texts)]) as server:
        write(project, server, word="third")
        project.run()
        with sending(server, 4):
            assert project.run("--force").result["recalled"] is None
            assert project.run("--rerun", "failed").code == 0
        write(project, server, word="thir")
        with sending(server, 0):
            (attempt,) = project.run().attempts
    assert (attempt["verdict"], attempt["redraws"]) == ("passed", 1)


def test_a_timeout_stays_one_after_an_edit(project):
    steps = iter([Say("Done.", delay=600), DONE])
    with ModelServer([CALL, lambda request: next(steps)]) as server:
        for word in ("Done", "Done."):
            write(project, server, word=word, settings="timeout=3")
            run = project.run()
            assert [one["error"]["code"] for one in run.attempts] == ["timeout"], run


def test_what_the_agents_own_timeout_cut_gets_no_second_chance_after_an_edit(project):
    steps = iter([Say("Done.", delay=600), DONE])
    impatient = """
        import asyncio
        from counter import counter
        from proveout import Experiment

        async def impatient(message):
            try:
                return await asyncio.wait_for(counter.function(message), 4)
            except TimeoutError:
                return "No idea."

        experiment = Experiment(agent=impatient)
    """
    with ModelServer([CALL, lambda request: next(steps)]) as server:
        for word in ("Done", "Done."):
            write(project, server, word=word)
            project.write("experiments/e.py", impatient)
            (attempt,) = (run := project.run()).attempts
            assert (attempt["verdict"], attempt["cost_is_partial"]) == ("failed", True), run
        assert (len(server.requests), run.result["cost"]) == (2, 0)


def test_a_tool_that_reads_postgresql_through_a_native_driver_runs_again(project, postgres):
    url = postgres.new_database()
    query(url, "CREATE TABLE stock AS SELECT 'many' AS count")
    with ModelServer([CALL, DONE]) as server:
        read = f"__import__('psycopg').connect({url!r}).execute('TABLE stock').fetchone()[0]"
        write(project, server, tool=read)
        assert project.run().attempts[0]["servers"]
        query(url, "UPDATE stock SET count = 'none'")
        with sending(server, 1):
            project.run()
