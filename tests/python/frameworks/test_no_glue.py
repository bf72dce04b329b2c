"""Real frameworks and SDKs, each as a two-line agent: every call and cent is put down to its own attempt."""

import json
import re

import pytest

from proveout.testing import HttpError, ModelServer, Say, Tokens, ToolCall

pytestmark = pytest.mark.slow

AT_ONCE = 20
# Dollars for a million tokens of input and of output.
PRICES = {"gpt-4o": (2.5, 10), "claude-haiku-4-5": (1, 5), "gemini-2.5-flash": (0.3, 2.5)}
BEDROCKS = "global.anthropic.claude-haiku-4-5-20251001-v1:0"
PRICES[BEDROCKS] = PRICES["claude-haiku-4-5"]

TOOLS = '''
def look_up(order: int) -> str:
    """Says where an order is."""
    return f"parcel {order}"

def refund(order: int) -> str:
    """Pays an order back."""
    return "refunded"

NAMES = ("look_up", "refund")
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
'''

OPENAI_AGENTS = """
from agents import Agent, Runner, function_tool
tools = [function_tool(look_up), function_tool(refund)]
bot = Agent("bot", instructions="Be brief.", model="gpt-4o", tools=tools)
"""
LANGGRAPH = """
from langchain_openai import ChatOpenAI
from langgraph.prebuilt import create_react_agent
graph = create_react_agent(ChatOpenAI(model="gpt-4o", max_retries=0), [look_up, refund], prompt="Be brief.")
"""
PYDANTIC_AI = """
from pydantic_ai import Agent
bot = Agent("openai:gpt-4o", instructions="Be brief.", tools=[look_up, refund])
"""
OPENAI = """
import json
from openai import OpenAI
client = OpenAI(max_retries=0)
tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in NAMES]

def whole(**request):
    return client.chat.completions.create(**request).choices[0].message

def streamed(**request):
    with client.chat.completions.stream(**request) as stream:
        return stream.get_final_completion().choices[0].message

def converse(ask, message):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": message}]
    while (answer := ask(model="gpt-4o", messages=messages, tools=tools)).tool_calls:
        messages.append(answer)
        for call in answer.tool_calls:
            result = look_up(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return answer.content
"""
ANTHROPIC = """
from anthropic import Anthropic, AsyncAnthropic, beta_tool
client, async_client = Anthropic(max_retries=0), AsyncAnthropic(max_retries=0)

def request(message):
    messages = [{"role": "user", "content": message}]
    return {"model": "claude-haiku-4-5", "max_tokens": 100, "system": "Be brief.", "messages": messages}
"""
GOOGLE = """
import os
from google import genai
client = genai.Client(api_key="k", http_options={"base_url": os.environ["ORIGIN"]})
config = {"tools": [look_up, refund], "system_instruction": "Be brief."}
request = {"model": "gemini-2.5-flash", "config": config}
"""
BOTO3 = f"""
import json, os
import boto3
from botocore.config import Config
client = boto3.client(
    "bedrock-runtime", endpoint_url=os.environ["ORIGIN"], region_name="us-east-1", aws_access_key_id="k",
    aws_secret_access_key="s", config=Config(retries={{"total_max_attempts": 1}}),
)
tools = [dict(toolSpec=dict(name=name, inputSchema=dict(json=SCHEMA))) for name in NAMES]

def whole(**request):
    return client.converse(**request)["output"]["message"]["content"][0]

def streamed(**request):
    events = list(client.converse_stream(**request)["stream"])
    deltas = [event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event]
    for start in (event["contentBlockStart"]["start"] for event in events if "contentBlockStart" in event):
        given = json.loads("".join(delta["toolUse"]["input"] for delta in deltas))
        return dict(toolUse=start["toolUse"] | dict(input=given))
    return dict(text="".join(delta["text"] for delta in deltas))

def converse(ask, message):
    messages = [dict(role="user", content=[dict(text=message)])]
    request = dict(modelId={BEDROCKS!r}, system=[dict(text="Be brief.")], toolConfig=dict(tools=tools))
    while call := (block := ask(messages=messages, **request)).get("toolUse"):
        result = dict(toolUseId=call["toolUseId"], content=[dict(text=look_up(**call["input"]))])
        messages.append(dict(role="assistant", content=[block]))
        messages.append(dict(role="user", content=[dict(toolResult=result)]))
    return block["text"]
"""

AGENTS = {
    "openai_agents": f"""{OPENAI_AGENTS}
async def mine(message):
    return (await Runner.run(bot, message)).final_output
""",
    "openai_agents_streamed": f"""{OPENAI_AGENTS}
async def mine(message):
    async for _ in (run := Runner.run_streamed(bot, message)).stream_events():
        pass
    return run.final_output
""",
    "langgraph": f"""{LANGGRAPH}
def mine(message):
    return graph.invoke({{"messages": [message]}})["messages"][-1].content
""",
    "langgraph_streamed": f"""{LANGGRAPH}
async def mine(message):
    chunks = graph.astream({{"messages": [message]}}, stream_mode="messages")
    return "".join([chunk.content async for chunk, _ in chunks if chunk.type != "tool"])
""",
    "pydantic": f"""{PYDANTIC_AI}
async def mine(message):
    return (await bot.run(message)).output
""",
    "pydantic_streamed": f"""{PYDANTIC_AI}
async def mine(message):
    async with bot.run_stream(message) as run:
        return await run.get_output()
""",
    "openai_sdk": f"""{OPENAI}
def mine(message):
    return converse(whole, message)
""",
    "openai_sdk_streamed": f"""{OPENAI}
def mine(message):
    return converse(streamed, message)
""",
    "anthropic_sdk": f"""{ANTHROPIC}
tools = [beta_tool(look_up), beta_tool(refund)]
def mine(message):
    runner = client.beta.messages.tool_runner(tools=tools, **request(message))
    return runner.until_done().content[0].text
""",
    "anthropic_sdk_streamed": f"""{ANTHROPIC}
tools = [{{"name": name, "input_schema": SCHEMA}} for name in NAMES]

async def converse(given):
    async with async_client.messages.stream(tools=tools, **given) as stream:
        (block,) = (await stream.get_final_message()).content
    if block.type == "text":
        return block.text
    result = dict(type="tool_result", tool_use_id=block.id, content=look_up(**block.input))
    given["messages"] += [dict(role="assistant", content=[block]), dict(role="user", content=[result])]
    return await converse(given)

async def mine(message):
    return await converse(request(message))
""",
    "google_genai": f"""{GOOGLE}
def mine(message):
    return client.chats.create(**request).send_message(message).text
""",
    "google_genai_streamed": f"""{GOOGLE}
async def mine(message):
    chunks = await client.aio.chats.create(**request).send_message_stream(message)
    return "".join([chunk.text or "" async for chunk in chunks])
""",
    "bedrock": f"""{BOTO3}
def mine(message):
    return converse(whole, message)
""",
    "bedrock_streamed": f"""{BOTO3}
def mine(message):
    return converse(streamed, message)
""",
}

EVALS = f"""
import asyncio
from proveout import evaluation

all_are_running = asyncio.Barrier({AT_ONCE})

@evaluation(cases=[{{"id": str(order)}} for order in range(1, {AT_ONCE + 1})], key="id")
async def order(t, case):
    order = int(case["id"])
    await asyncio.wait_for(all_are_running.wait(), 20)
    turn = await t.send(f"Where is order {{order}}?")
    assert turn.text == f"It is parcel {{order}}."
    t.called_tool("look_up", input={{"order": order}}, count=1)
    t.not_called_tool("refund")
    (result,) = (event for event in turn.events if event.type == "action.result")
    assert f"parcel {{order}}" in str(result.output)
    assert [event.text for event in turn.events if event.type == "context.injected"] == ["Be brief."]
"""


class Shop:
    """A model that looks an order up. Each tenth attempt meets a rate limit."""

    def __init__(self):
        self.is_limited = {}

    def __call__(self, request):
        order = int(re.search(r"(?:Where is order|parcel) (\d+)", str(request.body))[1])
        usage = Tokens(input=1000 * order, output=order)
        if not request.tool_results:
            self.is_limited[order] = order % 10 == 0
            return Say(tool_calls=[ToolCall("look_up", {"order": order})], usage=usage, delay=0.05)
        if self.is_limited.pop(order, False):
            return HttpError(429, "Too many requests.", headers={"retry-after-ms": "20"})
        return Say(f"It is parcel {order}.", usage=usage)


def environment(project, server):
    home = project.root.parent / "home"
    home.mkdir(exist_ok=True)
    return {
        "HOME": str(home),
        "ORIGIN": server.origin,
        "OPENAI_BASE_URL": server.base_url,
        "OPENAI_API_KEY": "k",
        "ANTHROPIC_BASE_URL": server.origin,
        "ANTHROPIC_API_KEY": "k",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LANGSMITH_TRACING": "false",
        "OTEL_SDK_DISABLED": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def write_agent(project, source, name="mine"):
    declaration = "experiment = Experiment(agent=mine)"
    project.write(
        f"experiments/{name}.py", f"from proveout import Experiment\n{TOOLS}{source}{declaration}\n"
    )


@pytest.mark.parametrize("name", AGENTS)
def test_every_call_and_cent_is_in_the_right_attempt_and_is_paid_for_once(project, name):
    write_agent(project, AGENTS[name])
    project.write("evals/e.py", EVALS)
    with ModelServer(Shop()) as server:
        env = environment(project, server)
        ran = project.run(f"--max-concurrency={AT_ONCE}", env=env)
        assert [(line["error"], line["failed_check"]) for line in ran.attempts] == [(None, None)] * AT_ONCE, (
            ran
        )
        assert len(server.requests) == 2 * AT_ONCE + 2
        taken, given = PRICES[server.requests[0].model]
        for line in ran.attempts:
            order, usage = int(line["eval"].rpartition("/")[2]), line["usage"]
            assert (usage["requests"], usage["input"], usage["output"]) == (2, 2000 * order, 2 * order)
            assert line["cost"] == pytest.approx((2000 * taken + 2 * given) * order / 1e6)
            assert (line["verdict"], line["cost_is_partial"]) == ("passed", False)

        # The tool is refactored, so each attempt runs again, on answers from the record.
        write_agent(project, AGENTS[name] + "look_up.__globals__['unused'] = 1\n")
        again = project.run(f"--max-concurrency={AT_ONCE}", env=env)
        assert [(line["verdict"], line["reused"]) for line in again.attempts] == [("passed", False)] * AT_ONCE
        # Anthropic's tool runner leaves its conversation on the server, so it must ask again.
        assert len(server.requests) == (2 * AT_ONCE + 2) * (2 if name == "anthropic_sdk" else 1)


def test_botocore_signs_a_request_again_after_a_long_wait(project):
    impatient = "from proveout._worker.patches.http_clients import urllib3\nurllib3._OLDEST_SIGNATURE = 1\n"
    write_agent(project, AGENTS["bedrock"] + impatient)
    project.write(
        "evals/e.py", "from proveout import evaluation\n@evaluation\ndef hi(t): assert t.send('Hi').text"
    )
    with ModelServer([HttpError(429, headers={"retry-after": "2"}), "Hello."]) as server:
        assert project.run(env=environment(project, server)).verdicts == {"e/hi": "passed"}
    first, second = (request.headers for request in server.requests)
    assert first["x-amz-date"] < second["x-amz-date"]
    assert first["authorization"] != second["authorization"]


GUARDED = """
from agents import Agent, Runner, ToolGuardrailFunctionOutput, function_tool, tool_input_guardrail
from agents import ToolInputGuardrailTripwireTriggered

@tool_input_guardrail
def no_refunds(data):
    return ToolGuardrailFunctionOutput.{action}

bot = Agent("bot", model="gpt-4o", tools=[function_tool(refund, tool_input_guardrails=[no_refunds])])

async def mine(message):
    try:
        return (await Runner.run(bot, message)).final_output
    except ToolInputGuardrailTripwireTriggered:
        return "I may not."
"""

GRAPH = """
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.prebuilt import ToolNode, create_react_agent

def refusal(call):
    return ToolMessage("Refunds need a manager.", tool_call_id=call["id"])

def review(state):
    return dict(messages=[refusal(call) for call in state["messages"][-1].tool_calls])

graph = create_react_agent(ChatOpenAI(model="gpt-4o"), {tools})

def mine(message):
    return graph.invoke(dict(messages=[message]))["messages"][-1].content
"""

HOOKED = """
from pydantic_ai import Agent, ModelRetry, Tool
from pydantic_ai.capabilities import Hooks
from pydantic_ai.exceptions import SkipToolExecution

def validate(context, order):
    raise ModelRetry("Refunds need a manager.")

async def skip(context, **call):
    raise SkipToolExecution("Refunds need a manager.")

bot = Agent("openai:gpt-4o", {tools})

async def mine(message):
    return (await bot.run(message)).output
"""

BLOCKING = {
    "wrapped": GRAPH.format(tools="ToolNode([refund], wrap_tool_call=lambda it, run: refusal(it.tool_call))"),
    "reviewed": GRAPH.format(tools="[refund], post_model_hook=review"),
    "taken_away": GRAPH.format(tools="[look_up]"),
    "skipped": HOOKED.format(tools="tools=[refund], capabilities=[Hooks(before_tool_execute=skip)]"),
    "invalid": HOOKED.format(tools="tools=[Tool(refund, args_validator=validate)]"),
    "tripwire": GUARDED.format(action="raise_exception()"),
    "answered_in_its_place": GUARDED.format(action="reject_content('Refunds need a manager.')"),
    "not_approved": """
from agents import Agent, Runner, function_tool
bot = Agent("bot", model="gpt-4o", tools=[function_tool(refund, needs_approval=True)])

async def mine(message):
    state = (paused := await Runner.run(bot, message)).to_state()
    state.reject(paused.interruptions[0])
    return (await Runner.run(bot, state)).final_output
""",
    "denied": """
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool
tools = [Tool(refund, requires_approval=True)]
bot = Agent("openai:gpt-4o", tools=tools, output_type=[str, DeferredToolRequests])

async def mine(message):
    paused = await bot.run(message)
    denial = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: False})
    return (await bot.run(message_history=paused.all_messages(), deferred_tool_results=denial)).output
""",
}

FROM_TEXT = """
from openai import OpenAI
client = OpenAI()

def mine(message):
    text = client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": message}])
    return refund(1) if "refund(" in text.choices[0].message.content else "Nothing to do."
"""

CHECKS = """
from proveout import evaluation

@evaluation
async def called(t):
    await t.send("Refund order 1.")
    t.called_tool("refund")

@evaluation
async def not_called(t):
    await t.send("Refund order 1.")
    t.not_called_tool("refund")

@evaluation
async def rejected(t):
    await t.send("Refund order 1.")
    t.called_tool("refund", status="rejected")
"""


def outcomes(project, script, checks=CHECKS):
    project.write("evals/e.py", checks)
    with ModelServer(script) as server:
        ran = project.run(env=environment(project, server))
    assert all(line["usage"]["requests"] for line in ran.attempts), ran
    return {line["eval"]: (line["error"] or {}).get("code", line["verdict"]) for line in ran.attempts}


@pytest.mark.parametrize("name", BLOCKING)
def test_a_call_that_was_blocked_does_not_count_as_run(project, name):
    write_agent(project, BLOCKING[name])
    found = outcomes(project, [Say(tool_calls=[ToolCall("refund", {"order": 1})]), "I may not."])
    assert found["e/called"] == found["e/not_called"] == "check-unavailable"
    # A tripwire ends the run, so no request tells of that call's end.
    is_untold = name in ("tripwire", "taken_away")
    assert found["e/rejected"] == ("check-unavailable" if is_untold else "passed")


def test_only_the_first_of_two_handoffs_counts_as_made(project):
    source = """
from agents import Agent, Runner, handoff
desks = [handoff(Agent(name, model="gpt-4o"), tool_name_override=name) for name in NAMES]
bot = Agent("bot", model="gpt-4o", handoffs=desks)

async def mine(message):
    return (await Runner.run(bot, message)).final_output
"""
    write_agent(project, source)
    found = outcomes(project, [Say(tool_calls=[ToolCall("look_up"), ToolCall("refund")]), "Done."])
    assert (found["e/called"], found["e/rejected"]) == ("check-unavailable", "passed")


def test_a_call_that_was_skipped_does_not_count_as_run_once_the_next_turn_sends_its_result(project):
    source = """
from pydantic_ai import Agent
bot = Agent("openai:gpt-4o", tools=[refund], output_type=int, end_strategy="early")

async def mine(message, ctx):
    run = await bot.run(message, message_history=ctx.state.get("history"))
    ctx.state["history"] = run.all_messages()
    return str(run.output)
"""
    write_agent(project, source)
    final = ToolCall("final_result", {"response": 1})
    script = [Say(tool_calls=[final, ToolCall("refund", {"order": 1})]), Say(tool_calls=[final])]
    send = '    await t.send("Refund order 1.")\n'
    found = outcomes(project, script, CHECKS.replace(send, 2 * send))
    assert (found["e/called"], found["e/rejected"]) == ("check-unavailable", "passed")


def test_a_call_that_a_guardrail_allowed_counts_as_run(project):
    write_agent(project, GUARDED.format(action="allow()"))
    found = outcomes(project, [Say(tool_calls=[ToolCall("refund", {"order": 1})]), "Done."])
    assert (found["e/called"], found["e/not_called"]) == ("passed", "failed")


def test_an_agent_that_parses_its_calls_from_text_cannot_pass_on_their_absence(project):
    write_agent(project, FROM_TEXT)
    assert set(outcomes(project, ["refund(order=1)"]).values()) == {"check-unavailable"}


@pytest.mark.parametrize(
    ("declared", "said", "not_called"),
    [
        ("look_up", "refund(order=1)", "check-unavailable"),
        ("refund", "refund(order=1)", "check-unavailable"),
        ("refund", '{"action": "refund", "answer": "Done."}', "check-unavailable"),
        ("refund", '{"answer": "I cannot refund that."}', "passed"),
        ("refund", "I cannot refund that.", "passed"),
    ],
)
def test_a_declared_tool_does_not_hide_calls_that_are_read_from_text(project, declared, said, not_called):
    source = f"""{OPENAI}
def mine(message):
    tool = dict(type="function", function=dict(name={declared!r}, parameters=SCHEMA))
    text = whole(model="gpt-4o", messages=[dict(role="user", content=message)], tools=[tool]).content
    fields = json.loads(text) if text.startswith("{{") else dict(answer=text, action=text.partition("(")[0])
    return refund(1) if fields.get("action") == "refund" else fields["answer"]
"""
    write_agent(project, source)
    assert outcomes(project, [said])["e/not_called"] == not_called


def test_a_key_that_only_its_client_knows_is_masked_in_the_servers_error(project):
    source = """
from openai import BadRequestError, OpenAI

def mine(message):
    try:
        OpenAI(api_key="-".join(["from", "a", "vault"])).responses.create(model="gpt-4o", input=message)
    except BadRequestError:
        return "No."
"""
    write_agent(project, source)
    project.write("evals/e.py", CHECKS)
    with ModelServer(lambda request: HttpError(400, f"Not {request.headers['authorization']}.")) as server:
        ran = project.run(env=environment(project, server))
    exported = project.cli("export", ran.attempts[0]["locator"], "--format", "atif").stdout
    assert "[masked]" in exported and "from-a-vault" not in exported


def test_a_trajectory_says_that_a_call_was_rejected(project):
    write_agent(project, BLOCKING["answered_in_its_place"])
    project.write("evals/e.py", CHECKS)
    with ModelServer([Say(tool_calls=[ToolCall("refund", {"order": 1})]), "I may not."]) as server:
        ran = project.run(env=environment(project, server))
    steps = json.loads(project.cli("export", ran.attempts[0]["locator"], "--format", "atif").stdout)["steps"]
    results = [result for step in steps for result in step.get("observation", {}).get("results", [])]
    assert [result["extra"]["status"] for result in results] == ["rejected"]


def test_a_regrade_counts_the_tokens_that_an_agent_left_out(project):
    source = f"""{OPENAI}
from proveout import Reply, Usage

def mine(message):
    return Reply(converse(whole, message), usage=Usage(input=1, output=1))
"""
    write_agent(project, source)
    checks = "from proveout import evaluation\n@evaluation\nasync def cheap(t):\n    await t.send('Hi.')\n"
    project.write("evals/e.py", checks)
    with ModelServer(["Hello."]) as server:
        env = environment(project, server)
        project.run(env=env)
        project.write("evals/e.py", checks + "    t.max_tokens(100)\n")
        assert "120 tokens" in project.cli("regrade", env=env).stdout
