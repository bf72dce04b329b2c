"""chat(), the judge and a program behind the gateway on each vendor's API, found by its usual variables."""

import json

import pytest

from proveout.testing import HttpError, Limits, ModelServer, Say, Tokens, ToolCall
from tests.runner.agents.protocols.outcomes import Outcomes
from tests.support.gateways import KEY

USAGE, PRICE = Tokens(input=100, cache_read=900, output=200), 0.00119
APIS = {
    "responses": "/v1/responses",
    "azure": "/openai/v1/chat/completions",
    "azure-responses": "/openai/v1/responses",
    "gemini": "/v1beta/models/small:generateContent",
    "bedrock": "/model/small/converse",
}
SECRET_HEADER = "team-0a1b2c3d4e5f6a7b"
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
EVALS = """
from proveout import evaluation
from proveout.expect import equals

async def talk(t):
    first = await t.send("call")
    first.called_tool("weather", input={"city": "Oslo"})
    second = await t.send("two")
    t.check(second.text, equals("Said two."))
    second.used_no_tools()

@evaluation
async def plain(t):
    await talk(t)

@evaluation
async def program(t):
    (await t.send("call")).called_tool("weather", input={"city": "Oslo"})
    t.not_called_tool("delete")

@evaluation
async def forbidden(t):
    await t.send("forbidden")

@evaluation
async def later(t):
    t.check((await t.send("two")).text, equals("Said two."))
"""
JUDGED = """
@evaluation(judge={{"model": "grader", "api": {api!r}, "headers": {{"x-team": {header!r}}}}})
async def on_{name}(t):
    await talk(t)
    t.judge.closed_qa("Is it on {api}?")
"""
PROGRAM = """
import json, os, sys, urllib.request

history = [{"role": "user", "parts": [{"text": sys.stdin.read()}]}]
url = os.environ["GOOGLE_GEMINI_BASE_URL"] + "/v1beta/models/small:generateContent"
tools = [{"functionDeclarations": [{"name": "weather"}, {"name": "delete"}]}]
while True:
    body = json.dumps({"contents": history, "tools": tools}).encode()
    request = urllib.request.Request(url, body, {"x-goog-api-key": os.environ["GEMINI_API_KEY"]})
    history.append(said := json.load(urllib.request.urlopen(request))["candidates"][0]["content"])
    if "functionCall" not in said["parts"][-1]:
        break
    result = {"name": "weather", "response": {"output": "Rain."}}
    history.append({"role": "user", "parts": [{"functionResponse": result}]})
print(said["parts"][0]["text"])
"""


def model(request):
    if request.model == "grader":
        return json.dumps({"reasoning": f"Sent with {request.headers['x-team']}.", "score": 1})
    if request.model == "newest" and request.api == "chat":
        return HttpError(400, "Function tools are not supported in /v1/chat/completions. Use /v1/responses.")
    said = [entry for entry in request.body.get("messages", ()) if entry["role"] == "assistant"]
    if request.model == "deepseek" and any("reasoning_content" not in entry for entry in said):
        return HttpError(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
    if request.prompt == "forbidden":
        return HttpError(403, "This conversation was ended.", code="misalignment_policy_violation")
    if request.prompt == "call" and not request.tool_results:
        return Say(tool_calls=[ToolCall("weather", {"city": "Oslo"})], thinking="Hm.", usage=USAGE)
    return Say(f"Said {request.prompt}.", usage=USAGE)


def environment(server):
    urls = ("AZURE_OPENAI_ENDPOINT", "GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
    keys = ("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "GEMINI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK")
    others = {"OPENAI_BASE_URL": server.base_url, "GOOGLE_API_KEY": "", "AWS_REGION": "eu-west-1"}
    aws = {"AWS_ACCESS_KEY_ID": "AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY": "s", "AWS_SESSION_TOKEN": ""}
    return dict.fromkeys(urls, server.origin) | dict.fromkeys(keys, KEY) | others | aws


def write_experiment(project, name, arguments):
    project.write(
        f"experiments/{name}.py",
        "from proveout import Experiment\nfrom proveout.agents import chat, command\n"
        f"from proveout.sandboxes import local\nexperiment = Experiment({arguments})",
    )


@pytest.fixture(scope="module")
def server():
    with ModelServer(model) as server:
        yield server


@pytest.fixture(scope="module")
def outcomes(shared_project, server):
    project = shared_project
    names = {api: api.replace("-", "_") for api in APIS}
    judged = (JUDGED.format(api=api, name=name, header=SECRET_HEADER) for api, name in names.items())
    project.write("evals/e.py", EVALS + "".join(judged))
    for api, name in names.items():
        agent = f"chat(api={api!r}, system='Be brief.')"
        write_experiment(project, api, f"agent={agent}, model='small', evals=['e/on_{name}']")
    parameters = {"tools": TOOLS, "reasoning_effort": "low", "max_completion_tokens": 99}
    program = f"command(['python3', '-c', {PROGRAM!r}], api='gemini'), sandbox=local()"
    asking = "evals=['e/forbidden', 'e/later'], max_concurrency=1"
    for name, arguments in {
        "signed": "agent=chat(api='bedrock', api_key_env='AWS_ACCESS_KEY_ID'), model='m', evals=['e/plain']",
        "newest": f"agent=chat(parameters={parameters!r}), model='newest', evals=['e/plain']",
        "deepseek": "agent=chat(), model='deepseek', evals=['e/plain']",
        "program": f"agent={program}, evals=['e/program']",
        "policy": f"agent=chat(), model='m', {asking}",
    }.items():
        write_experiment(project, name, arguments)
    return Outcomes(project, project.run(env=environment(server)))


@pytest.mark.parametrize("api", APIS)
def test_chat_and_the_judge_reach_an_api_with_its_vendors_key(outcomes, server, api):
    line = outcomes.assert_passed(api)
    assert line["cost"] == pytest.approx(2 * PRICE) and line["usage"]["requests"] == 2
    (second,) = (
        one for one in server.requests if (one.path, one.model, one.prompt) == (APIS[api], "small", "two")
    )
    assert "The tool was not run." in str(second.tool_results) and "Be brief." in str(second.body)
    carrier = {"azure": "api-key", "gemini": "x-goog-api-key"}.get(api.partition("-")[0], "authorization")
    (grading,) = (one for one in server.requests if f"Is it on {api}?" in json.dumps(one.body))
    assert grading.path == APIS[api].replace("small", "grader") and "schema" in str(grading.body).lower()
    assert all(one.headers[carrier].removeprefix("Bearer ") == KEY for one in (second, grading))


def test_the_judges_headers_are_sent_and_masked(outcomes):
    evidence = json.dumps(outcomes.evidence("gemini"))
    assert "Sent with [masked]." in evidence and SECRET_HEADER not in evidence


def test_aws_credentials_sign_a_request_whose_roles_take_turns(outcomes, server):
    outcomes.assert_passed("signed")
    _, second = (one for one in server.requests if one.path == "/model/m/converse")
    assert "Credential=AKIDEXAMPLE/" in second.headers["authorization"]
    assert [message["role"] for message in second.body["messages"]] == ["user", "assistant", "user"]


def test_a_model_that_takes_tools_only_on_responses_is_asked_there(outcomes, server):
    outcomes.assert_passed("newest")
    asked = [one for one in server.requests if one.model == "newest"]
    assert [one.api for one in asked] == ["chat", "responses", "responses"]
    body = asked[-1].body
    assert body["tools"] == [{"strict": False, "type": "function", **TOOLS[0]["function"]}]
    assert (body["reasoning"], body["max_output_tokens"], body["store"]) == ({"effort": "low"}, 99, False)


def test_reasoning_content_goes_back_in_the_second_turn(outcomes):
    outcomes.assert_passed("deepseek")


def test_a_program_behind_the_gateway_has_tool_calls_usage_and_cost(outcomes):
    line = outcomes.assert_passed("program")
    assert line["cost"] == pytest.approx(2 * PRICE) and line["usage"]["output"] == 400


def test_a_conversation_that_a_policy_ends_halts_nothing(outcomes):
    assert outcomes.error("policy", "forbidden")[0] == "model-error" and not outcomes.halts()
    outcomes.assert_passed("policy", "later")


def test_no_caller_errors_under_a_rate_limit_that_all_three_share(project):
    def answer(request):
        return json.dumps({"reasoning": "So.", "score": 1}) if request.model == "grader" else "Fine."

    project.write("proveout.toml", '[judge]\nmodel = "grader"\napi = "gemini"\n')
    project.write(
        "evals/e.py",
        """
        from proveout import evaluation

        @evaluation(cases=[{"id": str(n)} for n in range(12)])
        async def task(t, case):
            await t.send(case["id"])
            t.judge.closed_qa(f"Is {case['id']} fine?")
        """,
    )
    write_experiment(project, "bare", "agent=chat(api='gemini'), model='small'")
    write_experiment(
        project, "program", f"agent=command(['python3', '-c', {PROGRAM!r}], api='gemini'), sandbox=local()"
    )
    with ModelServer(answer, limits=Limits(requests=600, burst=0.3)) as server:
        run = project.run(env=environment(server))
    assert [line["verdict"] for line in run.attempts] == ["passed"] * 24, run
    assert any(one.step is None for one in server.requests)
    assert not any(
        turn["retries"] for line in project.cli("export", "--evidence").lines for turn in line["turns"]
    )
