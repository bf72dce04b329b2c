"""Function agents: replies, sessions, requests for input, and what `ctx` offers."""

import pytest

from tests.support.suites import suite_of

EXPERIMENT = """
    import asyncio
    import dataclasses
    import json
    import urllib.request

    from proveout import Event, Experiment, Reply, Usage

    @dataclasses.dataclass
    class Answer:
        cities: set

    CALL = Event("action.called", name="search", input={"q": "rain"})

    async def scripted(message, ctx):
        match message:
            case "count":
                ctx.state["turns"] = ctx.state.get("turns", 0) + 1
                return str(ctx.state["turns"])
            case "context":
                return Reply(data=[ctx.eval_id, ctx.attempt, ctx.model, ctx.flags])
            case "rich":
                usage = Usage(input=100, cache_read=900, output=200)
                return Reply("ok", data=Answer({"Oslo"}), events=[CALL], usage=usage, cost=0.25)
            case "no tools":
                return Reply("ok", events=[])
            case "gives up":
                return Reply("I cannot.", status="failed")
            case "ask":
                return Reply(events=[{"type": "input.requested", "text": "Sure?"}])
            case "ask twice":
                return Reply(events=[Event("input.requested", call_id=name) for name in "ab"])
            case "yes":
                return ctx.responds_to
            case "files":
                return Reply(data=[[str(file), file.read_text()] for file in ctx.files])
            case "reports" | "reports and raises":
                ctx.report(usage=Usage(input=1, output=2), cost=0.5)
                ctx.report(usage=Usage(input=10), cost=0.25, events=[CALL])
                assert message == "reports"
                return "done"
            case "first ctx":
                ctx.state.setdefault("report", ctx.report)(cost=0.5)
            case "dict":
                return {"text": "hi"}
            case "nothing":
                return None
            case "bad usage":
                return Reply("hi", usage=Usage(input=-1))
            case "trace":
                await asyncio.to_thread(export, ctx.otlp_endpoint, ctx.traceparent)
        return message

    def export(endpoint, traceparent):
        span = {"traceId": traceparent.split("-")[1], "spanId": "00000000000000aa", "name": "thinking"}
        body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()
        headers = {"Content-Type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(f"{endpoint}/v1/traces", body, headers)).close()

    experiment = Experiment(agent=scripted, model="m", flags={"style": "terse"})
"""

EVALS = """
    from proveout import AttemptError, Usage, evaluation
    from proveout.expect import equals

    @evaluation
    async def sessions(t):
        other = t.new_session()
        counts = [(await session.send("count")).text for session in (t, t, other, t, other)]
        t.check(counts, equals(["1", "2", "1", "3", "2"]))

    @evaluation
    async def context(t):
        t.check((await t.send("context")).data, equals(["e/context", 0, "m", {"style": "terse"}]))

    @evaluation
    async def rich_reply(t):
        turn = await t.send("rich")
        assert turn.data == {"cities": ["Oslo"]}
        assert (turn.usage, turn.cost) == (Usage(input=100, cache_read=900, output=200), 0.25)
        assert turn.events[0].input == {"q": "rain"}

    @evaluation
    async def scopes(t):
        other = t.new_session()
        first, second = await t.send("no tools"), await other.send("rich")
        first.used_no_tools()
        for scope in (t, other, second):
            scope.called_tool("search")

    @evaluation
    async def gives_up(t):
        assert (await t.send("gives up")).status == "failed"

    @evaluation
    async def answers(t):
        question = await t.send("ask")
        assert question.status == "waiting"
        answer = await t.respond("yes")
        assert (answer.status, answer.text) == ("completed", question.events[0].call_id)
        question = await t.send("ask twice")
        assert (await t.respond("yes", to=question.events[1])).text == "b"

    @evaluation
    async def answers_without_choosing(t):
        await t.send("ask twice")
        await t.respond("yes")

    @evaluation
    async def was_never_asked(t):
        await t.send("hello")
        await t.respond("yes")

    @evaluation
    async def sends_files(t):
        t.check((await t.send("files", files=["data/a.txt"])).data, equals([["data/a.txt", "A"]]))

    @evaluation
    async def sends_a_missing_file(t):
        await t.send("files", files="data/b.txt")

    @evaluation
    async def reports(t):
        turn = await t.send("reports")
        assert (turn.usage, turn.cost) == (Usage(input=11, output=2), 0.75)
        turn.called_tool("search")

    @evaluation
    async def reports_later(t):
        assert [(await t.send("first ctx")).cost for _ in range(2)] == [0.5, 0.5]

    @evaluation
    async def bare_text(t):
        await t.send("hello")
        t.used_no_tools()

    MESSAGES = ["reports and raises", "dict", "nothing", "bad usage", "trace"]

    @evaluation(cases=[{"say": message} for message in MESSAGES], key="say")
    async def says(t, case):
        await t.send(case["say"])

    @evaluation
    async def catches(t):
        try:
            await t.send("dict")
        except AttemptError as error:
            t.log(error.code)
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    files = {"evals/e.py": EVALS, "experiments/scripted.py": EXPERIMENT, "data/a.txt": "A"}
    with suite_of(tmp_path_factory.mktemp("agents"), files) as suite:
        yield suite


@pytest.mark.parametrize(
    "name", ["sessions", "context", "rich_reply", "scopes", "gives_up", "answers", "sends_files", "reports"]
)
def test_passes(suite, name):
    suite.passes(name)


def test_an_earlier_turns_ctx_reports_to_the_running_turn(suite):
    suite.passes("reports_later")


def test_bare_text_says_nothing_about_tools(suite):
    assert suite.outcome("bare_text") == "check-unavailable"


def test_one_of_several_requests_must_be_chosen(suite):
    assert suite.outcome("answers_without_choosing") == "nothing-to-answer"


def test_an_agent_that_never_asks_fails_the_eval_that_answers(suite):
    assert suite.code_at(suite["was_never_asked"]["failed_check"]["source"]) == 'await t.respond("yes")'


def test_a_missing_file_is_named(suite):
    assert "data/b.txt" in suite["sends_a_missing_file"]["error"]["message"]


def test_what_was_reported_is_kept_when_the_turn_raises(suite):
    attempt = suite["reports and raises"]
    assert (attempt["error"]["code"], attempt["error"]["phase"]) == ("agent-raised", "agent.run")
    assert suite.code_at(attempt["error"]["source"]) == 'assert message == "reports"'
    assert (attempt["cost"], attempt["usage"]["input"]) == (0.75, 11)


@pytest.mark.parametrize(("name", "named"), [("dict", "type dict"), ("nothing", "None")])
def test_another_return_type_is_a_clear_error(suite, name, named):
    error = suite[name]["error"]
    assert error["code"] == "bad-reply"
    assert named in error["message"]
    assert suite.code_at(error["source"]).startswith("async def scripted")


def test_impossible_usage_is_refused_at_its_line(suite):
    assert "input=-1" in suite.code_at(suite["bad usage"]["error"]["source"])


def test_an_eval_can_catch_a_turns_error(suite):
    assert suite.shown("catches")["log"] == ["bad-reply"]


def test_spans_sent_to_the_endpoint_reach_the_attempt(suite):
    assert [span["name"] for span in suite.shown("trace")["spans"]] == ["thinking"]


def test_plain_agents_all_run_at_once(project):
    project.write(
        "experiments/plain.py",
        """
        import threading
        from proveout import Experiment

        everyone = threading.Barrier(60)

        def meet(message):
            everyone.wait()
            return message

        experiment = Experiment(agent=meet, runs=60, timeout=60)
        """,
    )
    project.write(
        "evals/e.py",
        """
        from proveout import evaluation

        @evaluation
        async def meets(t):
            assert (await t.send("hi")).text == "hi"
        """,
    )
    finished = project.run("--max-concurrency", "60")
    assert finished.result["counts"]["passed"] == 60
    assert "blocking-call" not in [warning["code"] for warning in finished.warnings]
