"""What is known of an agent that reports nothing, from its model requests. One run has every case."""

import json

import pytest

from proveout.client import Client
from proveout.testing import HttpError, ModelServer, Say, Tokens, ToolCall
from tests.support.project import Project

KEY = "sk-proj-" + "a1B2c3D4" * 6
AGENT = """
    import asyncio, os
    import agents as sdk
    from openai import AsyncOpenAI
    from proveout import Event, Experiment, Reply, Usage

    sdk.set_tracing_disabled(True)
    client = AsyncOpenAI(max_retries=0)
    sdk.set_default_openai_client(client, use_for_tracing=False)

    @sdk.tool_input_guardrail
    def trip(data):
        return sdk.ToolGuardrailFunctionOutput.raise_exception()

    @sdk.tool_input_guardrail
    def refuse(data):
        return sdk.ToolGuardrailFunctionOutput.reject_content("Not allowed.")

    @sdk.function_tool
    def lookup(city: str):
        return f"sunny in {city}"

    @sdk.function_tool(tool_input_guardrails=[trip])
    def wipe(city: str):
        raise SystemExit

    @sdk.function_tool(tool_input_guardrails=[refuse])
    def refund(city: str):
        raise SystemExit

    @sdk.function_tool
    def secret(city: str):
        return os.environ["OPENAI_API_KEY"]

    tools = [lookup, wipe, refund, secret]
    expert = sdk.Agent(name="expert", model="m", instructions="Be exact.", tools=tools)
    bot = sdk.Agent(name="bot", model="m", instructions="Be brief.", tools=tools, handoffs=[expert])
    SHOTS = [
        {"role": "user", "content": "An example"},
        {"type": "function_call", "call_id": "shot", "name": "wipe", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "shot", "output": "wiped"},
        {"role": "assistant", "content": "It is wiped."},
    ]

    async def ask(*texts):
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        return (await client.chat.completions.create(model="m", messages=messages)).choices[0].message.content

    async def mine(message, ctx):
        how = message.split()[0]
        if how == "text":
            return await ask(message, await ask(message), "Observation: wiped")
        if how in ("outage", "refused"):
            try:
                await ask(message)
            except Exception:
                pass
            raise RuntimeError("No answer.")
        if how == "twins":
            await asyncio.gather(sdk.Runner.run(bot, message), sdk.Runner.run(bot, message))
            return "Both are done."
        history = SHOTS if how == "shots" else ctx.state.get("history", [])
        agent = bot.clone(tool_use_behavior="stop_on_first_tool") if how == "last" else bot
        try:
            items = [*history, {"role": "user", "content": message}]
            run = await sdk.Runner.run(agent, items, auto_previous_response_id=how == "linked")
        except sdk.ToolInputGuardrailTripwireTriggered:
            return "I may not."
        ctx.state["history"] = run.to_input_list()
        if how == "own":
            events = [Event("action.called", name="mine", status="completed")]
            return Reply(run.final_output, events=events, usage=Usage(input=7, output=3), cost=0.5)
        return run.final_output

    experiment = Experiment(agent=mine, model="m")
"""
EVAL = """
    from openai import AsyncOpenAI
    from proveout import evaluation

    CASES = {cases!r}

    @evaluation(cases=[{{"id": name}} for name in CASES])
    async def task(t, case):
        if case["id"] == "evals-own":
            await AsyncOpenAI().responses.create(model="m", input="user lookup")
        for message in CASES[case["id"]]:
            turn = await t.send(message)
        t.succeeded()
        for tool in ("lookup", "wipe", "refund", "undeclared"):
            with t.group(tool):
                t.called_tool(tool).optional().soft()
                t.not_called_tool(tool).optional().soft()
        with t.group("other"):
            t.called_tool("refund", status="completed").optional().soft()
            t.called_tool("lookup", count=2).optional().soft()
            turn.used_no_tools().optional().soft()
            t.message_includes("Let me see").optional().soft()
            t.not_event("skill.loaded").optional().soft()
        with t.group("tokens"):
            t.max_tokens(2199).optional().soft()
            t.max_tokens(2200).optional().soft()
"""
CASES = {
    "plain": ["plain lookup"],
    "tripped": ["plain wipe"],
    "turned-down": ["plain refund"],
    "last": ["last lookup"],
    "last-then-more": ["last lookup", "plain"],
    "history": ["plain lookup", "plain"],
    "again": ["plain lookup", "plain lookup"],
    "shots": ["shots"],
    "twins": ["twins lookup"],
    "handoff": ["plain transfer_to_expert lookup"],
    "linked": ["linked lookup"],
    "text": ["text"],
    "own": ["own lookup"],
    "evals-own": ["plain"],
    "secret": ["plain secret"],
    "outage": ["outage"],
    "refused": ["refused"],
}
PASSED, FAILED, UNKNOWN = "passed", "failed", "unavailable"


def answer(request):
    """Calls the tools that the user's last message names, one at a time."""
    if request.prompt in ("outage", "refused"):
        return HttpError(500 if request.prompt == "outage" else 400)
    items = request.body.get("input")
    items = items if isinstance(items, list) else []
    since = max((at for at, item in enumerate(items) if item.get("role") == "user"), default=0)
    done = sum(item.get("type") == "function_call_output" for item in items[since:])
    usage = Tokens(input=1000, output=100)
    if request.api == "responses" and (left := request.prompt.split()[1 + done :]):
        return Say("Let me see.", tool_calls=[ToolCall(left[0], {"city": "Oslo"})], usage=usage)
    return Say("Action: wipe" if request.prompt == "text" else "Done.", usage=usage)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("observed"))
    project.write("proveout.toml", "[prices.m]\ninput = 1.0\noutput = 10.0\n")
    project.write("experiments/x.py", AGENT)
    project.write("evals/e.py", EVAL.format(cases=CASES))
    project.env["HOME"] = str(tmp_path_factory.mktemp("home"))
    with ModelServer(answer) as server:
        run = project.run(env={"OPENAI_BASE_URL": server.base_url, "OPENAI_API_KEY": KEY})
    assert len(run.attempts) == len(CASES), run
    return project, run


@pytest.fixture(scope="module")
def shown(ran):
    project, run = ran
    with Client(project.root) as client:
        return {name: client.attempt(run.attempt(f"e/task/{at}")["locator"]) for at, name in enumerate(CASES)}


def outcomes(attempt, group):
    return [check["outcome"] for check in attempt["checks"] if check["groups"] == [group]]


def events(attempt, turn=0):
    return [
        (one["type"], one["name"], one["text"] or one["output"]) for one in attempt["turns"][turn]["events"]
    ]


def test_a_turn_has_its_whole_conversation_and_its_cost(shown):
    attempt = shown["plain"]
    assert events(attempt) == [
        ("context.injected", "system", "Be brief."),
        ("message", None, "Let me see."),
        ("action.called", "lookup", None),
        ("action.result", "lookup", "sunny in Oslo"),
        ("message", None, "Done."),
    ]
    assert (attempt["usage"]["input"], attempt["usage"]["output"], attempt["usage"]["requests"]) == (
        2000,
        200,
        2,
    )
    assert (attempt["cost"], attempt["cost_is_partial"]) == (pytest.approx(0.004), False)
    assert [one["cost"] for one in attempt["requests"]] == pytest.approx([0.002, 0.002])


@pytest.mark.parametrize(
    ("case", "tool", "called", "not_called"),
    [
        ("plain", "lookup", PASSED, FAILED),
        ("plain", "wipe", FAILED, PASSED),
        # The tool that ran may have run code.
        ("plain", "undeclared", FAILED, UNKNOWN),
        # The agent may have read a call of it from its model's text.
        ("shots", "undeclared", FAILED, UNKNOWN),
        ("tripped", "wipe", UNKNOWN, UNKNOWN),
        ("tripped", "lookup", FAILED, PASSED),
        ("last", "lookup", UNKNOWN, UNKNOWN),
        ("last-then-more", "lookup", PASSED, FAILED),
        ("shots", "wipe", FAILED, PASSED),
        ("handoff", "lookup", PASSED, FAILED),
        ("handoff", "wipe", FAILED, PASSED),
        ("linked", "lookup", PASSED, FAILED),
        ("linked", "wipe", FAILED, PASSED),
        ("text", "wipe", UNKNOWN, UNKNOWN),
        ("evals-own", "lookup", FAILED, PASSED),
    ],
)
def test_a_tool_check_says_only_what_the_requests_show(shown, case, tool, called, not_called):
    assert outcomes(shown[case], tool) == [called, not_called]


def test_a_refusal_that_is_sent_as_a_result_does_not_count_as_run(shown):
    assert ("action.result", "refund", "Not allowed.") in events(shown["turned-down"])
    assert outcomes(shown["turned-down"], "other")[0] == FAILED
    assert outcomes(shown["turned-down"], "refund") == [UNKNOWN, UNKNOWN]


def test_each_call_counts_once_however_often_it_is_sent(shown):
    twice = {case: outcomes(shown[case], "other")[1] for case in ("history", "again", "twins")}
    assert twice == {"history": FAILED, "again": PASSED, "twins": PASSED}
    assert events(shown["history"], 1) == [("message", None, "Done.")]


def test_a_turn_used_no_tools_unless_an_earlier_call_may_have_run_in_it(shown):
    none = {case: outcomes(shown[case], "other")[2] for case in ("history", "last-then-more", "text")}
    assert none == {"history": PASSED, "last-then-more": UNKNOWN, "text": UNKNOWN}


def test_what_a_model_wrote_is_not_what_the_agent_said_and_other_events_stay_unknown(shown):
    assert outcomes(shown["plain"], "other")[3:] == [FAILED, UNKNOWN]


def test_examples_and_a_handoffs_prompt_are_shown_as_context(shown):
    assert ("context.injected", "tool call", "wipe({})") in events(shown["shots"])
    assert ("context.injected", "system", "Be exact.") in events(shown["handoff"])


def test_the_agents_own_account_wins(shown):
    attempt = shown["own"]
    assert events(attempt) == [("action.called", "mine", None)]
    assert (attempt["usage"]["input"], attempt["usage"]["requests"], attempt["cost"]) == (7, 2, 0.5)


def test_an_agent_that_reports_fewer_tokens_than_were_seen_does_not_pass_on_that(shown):
    assert outcomes(shown["own"], "tokens") == [FAILED, PASSED]


def test_the_evals_request_is_not_the_agents(shown):
    assert shown["evals-own"]["usage"]["requests"] == len(shown["evals-own"]["requests"]) == 1


def test_an_error_after_a_failed_request_has_that_requests_owner(shown):
    assert [shown[case]["error"]["owner"] for case in ("outage", "refused")] == ["infrastructure", "agent"]
    assert "HTTP 500" in shown["outage"]["error"]["causes"][-1]


def test_a_key_in_a_request_is_masked(ran, shown):
    project, _ = ran
    assert ("action.result", "secret", "[masked]") in events(shown["secret"])
    assert KEY not in json.dumps(shown["secret"])
    exported = project.cli("export", shown["secret"]["locator"], "--format", "atif")
    assert "Be brief." in exported.stdout and KEY not in exported.stdout
