"""chat(...), against the scripted model server."""

import json

import pytest

from proveout.agents import acp, chat, http
from proveout.testing import HttpError, ModelServer, Say, Tokens, ToolCall
from proveout_common.model_apis.client import read_completion
from proveout_protos.model_pb2 import TURN_STATUS_FAILED
from proveout_runner.agents.chat import reply_of
from tests.runner.agents.protocols.outcomes import Outcomes
from tests.support.gateways import KEY

USAGE, PRICE = Tokens(input=100, cache_read=900, output=200), 0.00119
EVALS = """
from proveout import evaluation
from proveout.expect import equals

@evaluation
async def talks(t):
    first = await t.send("call")
    first.called_tool("weather", input={"city": "Oslo"})
    second = await t.send("two")
    t.check(second.text, equals('{"said": "two"}'))
    second.used_no_tools()
    await t.new_session().send("afresh")

@evaluation
async def drops(t):
    await t.send("drop")

@evaluation
async def data(t):
    t.check((await t.send("data")).data, equals({"said": "data"}))
"""


class Model:
    def __init__(self):
        self.errors = {api: [529, 429] for api in ("chat", "messages")}

    def __call__(self, request):
        if request.model == "gone":
            return HttpError(404, "No such model.")
        if request.model == "dear":
            return HttpError(429, "No credit.", code="insufficient_quota")
        if request.prompt == "two" and (errors := self.errors[request.api]):
            return HttpError(errors.pop(), headers={"retry-after": "0"})
        if request.prompt == "call":
            return Say(tool_calls=[ToolCall("weather", {"city": "Oslo"})], usage=USAGE)
        return Say(json.dumps({"said": request.prompt}), usage=USAGE, drop=request.prompt == "drop")


@pytest.fixture(scope="module")
def server():
    with ModelServer(Model(), api_key=KEY) as server:
        yield server


@pytest.fixture(scope="module")
def outcomes(shared_project, server):
    project = shared_project
    project.write("evals/e.py", EVALS)
    given = "api_key_env='DOOR', system='Be brief.', parameters={'temperature': 0}"
    as_json = "parameters={'response_format': {'type': 'json_object'}}"
    elsewhere = server.base_url.replace("127.0.0.1", "localhost")
    for name, (arguments, model, evals) in {
        "chat": (f"base_url={server.base_url!r}, {given}", "small", ["e/talks", "e/drops"]),
        "messages": (f"base_url={server.origin!r}, {given}", "claude-small", ["e/talks", "e/drops"]),
        "usual": (as_json, "small", ["e/data"]),
        "elsewhere": (f"base_url={elsewhere!r}", "small", ["e/data"]),
        "unset": ("api_key_env='NOT_SET'", "small", ["e/data"]),
        "gone": ("", "gone", ["e/data"]),
        "dear": ("", "dear", ["e/data"]),
        "nameless": ("", None, ["e/data"]),
    }.items():
        project.write(
            f"experiments/{name}.py",
            f"""
            from proveout import Experiment
            from proveout.agents import chat

            experiment = Experiment(agent=chat({arguments}), model={model!r}, evals={evals})
            """,
        )
    return Outcomes(project, project.run(env={"OPENAI_BASE_URL": server.base_url, "OPENAI_API_KEY": KEY}))


def sent(server, api, prompt):
    return [request.body for request in server.requests if (request.api, request.prompt) == (api, prompt)]


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_session_keeps_its_history_and_a_retry_leaves_no_trace(outcomes, server, api):
    line = outcomes.assert_passed(api, "talks")
    assert line["cost"] == pytest.approx(3 * PRICE) and line["usage"]["cache_read"] == 2700
    first, second, third = sent(server, api, "two")
    assert first == second == third and third["temperature"] == 0
    opening = ["system"] if api == "chat" else []
    result = "tool" if api == "chat" else "user"
    assert [m["role"] for m in third["messages"]] == [*opening, "user", "assistant", result, "user"]
    (fresh,) = sent(server, api, "afresh")
    assert len(fresh["messages"]) == len(opening) + 1
    assert fresh.get("system", fresh["messages"][0]["content"]) == "Be brief."


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_an_answer_that_breaks_off_is_not_paid_for_twice(outcomes, server, api):
    assert outcomes.error(api, "drops")[0] == "model-stream-broken"
    assert len(sent(server, api, "drop")) == 1


def test_the_usual_variables_are_used_and_json_that_was_asked_for_is_data(outcomes):
    outcomes.assert_passed("usual")


@pytest.mark.parametrize(
    ("experiment", "code"),
    [
        # The usual key is not sent to a server that it was not meant for.
        ("elsewhere", "model-key-rejected"),
        ("unset", "model-key-missing"),
        ("gone", "model-unknown"),
        ("dear", "model-quota-exhausted"),
        ("nameless", "no-model"),
    ],
)
def test_what_no_attempt_could_get_past_halts_the_experiment(outcomes, experiment, code):
    found, message = outcomes.error(experiment)
    assert found == code and message in outcomes.halts()


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("chat", {"choices": [{"message": {"content": "Half"}, "finish_reason": "length"}]}),
        ("chat", {"choices": [{"message": {"refusal": "Half"}, "finish_reason": "stop"}]}),
        ("messages", {"content": [{"type": "text", "text": "Half"}], "stop_reason": "max_tokens"}),
        ("responses", {"status": "incomplete", "output": [{"role": "assistant", "content": "Half"}]}),
        (
            "responses",
            {"output": [{"role": "assistant", "content": [{"type": "refusal", "refusal": "Half"}]}]},
        ),
        (
            "gemini",
            {"candidates": [{"content": {"parts": [{"text": "Half"}]}, "finishReason": "MAX_TOKENS"}]},
        ),
        ("converse", {"output": {"message": {"content": [{"text": "Half"}]}}, "stopReason": "max_tokens"}),
    ],
)
def test_an_answer_that_is_cut_off_or_refused_is_a_failed_turn_with_its_text(api, body):
    reply = reply_of(read_completion(api, body), structured=True)
    assert (reply.status, reply.text, reply.data_json) == (TURN_STATUS_FAILED, "Half", "")
    assert not reply.HasField("usage")


def reply_to(content, ending="stop", **more):
    body = {"choices": [{"message": {"content": content, **more}, "finish_reason": ending}]}
    return reply_of(read_completion("chat", body), structured=True)


@pytest.mark.parametrize(
    "thought",
    [
        "<think>Paris? No.</think>",
        "Paris? No.\n</think>\n\n",
        "\n<think>\n</think><thinking>Paris? No.</thinking> ",
        "[THINK]Paris? No.[/THINK]",
        "<|channel|>analysis<|message|>Paris? No.<|end|><|start|>assistant<|channel|>final<|message|>",
    ],
)
def test_thinking_within_the_text_is_an_event_and_no_part_of_the_reply(thought):
    reply = reply_to(thought + '{"city": "Lyon"}')
    assert (reply.text, reply.data_json) == ('{"city": "Lyon"}', '{"city":"Lyon"}')
    assert [(e.type, e.text) for e in reply.events] == [("thinking", "Paris? No."), ("message", reply.text)]
    assert reply.status != TURN_STATUS_FAILED


@pytest.mark.parametrize(
    ("text", "more"),
    [
        (" Models write <think>this</think> first.", {}),
        ("It ends with `</think>`.", {}),
        ('{"rule": "End with </think> always."}', {}),
        ("<answer><reasoning>So.</reasoning></answer>", {}),
        ("It ends with </think> there.", {"reasoning_content": "They ask for the tag."}),
    ],
)
def test_a_reply_that_only_speaks_of_thinking_tags_is_whole(text, more):
    assert reply_to(text, **more).text == text


def test_a_thought_goes_on_past_a_closing_tag_that_it_quotes():
    assert reply_to("<think>I end with `</think>`. Paris?</think>Lyon").text == "Lyon"


def test_a_tag_that_the_prompt_asks_for_is_part_of_the_reply():
    text = "<reasoning>So.</reasoning><answer>4</answer>"
    answer = read_completion("chat", {"choices": [{"message": {"content": f"<think>Hm.</think>{text}"}}]})
    asks = "Use <think>, then <reasoning> and <answer>."
    assert reply_of(answer, structured=False, prompt=asks).text == text
    assert reply_of(answer, structured=False, prompt="What is 2 + 2?").text == "<answer>4</answer>"


@pytest.mark.parametrize(
    ("content", "ending", "has_failed"),
    [
        *(("Lyon", ending, False) for ending in ("stop", "STOP", "eos", "eos_token", "end_turn", None)),
        *(("Lyon", ending, True) for ending in ("model_length", "abort", "sensitive", "a_new_one")),
        ("", "stop", False),
        ("", None, True),
        ("<think>Paris", "stop", True),
    ],
)
def test_only_a_known_normal_end_completes_a_turn(content, ending, has_failed):
    reply = reply_to(content, ending)
    assert (reply.status == TURN_STATUS_FAILED) == has_failed and "Paris" not in reply.text


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: acp("agent --acp"), "list of strings"),
        (lambda: acp(["agent"], mcp_server={}), "Did you mean 'mcp_servers'"),
        (lambda: http("agent.test"), "http://"),
        (lambda: http("https://me:hunter2@agent.test"), "holds a password"),
        (lambda: http("https://agent.test", api_key_env="sk-hunter2"), "not the key"),
        (lambda: http("https://agent.test", api_key_header="x-key"), "needs api_key_env"),
        (lambda: http("https://agent.test", headers={"x-key": "hunter2\nx: y"}), "one line"),
        (lambda: chat(headers={"Content-Length": "1"}), "cannot be sent"),
        (lambda: chat(api="acme"), "anthropic"),
        (lambda: chat(parameters={"stream": True}), "stream"),
        (lambda: chat(parameters={"temperature": float("nan")}), "JSON"),
    ],
)
def test_a_wrong_argument_is_refused_as_it_is_written_and_no_secret_is_shown(make, words):
    with pytest.raises(ValueError, match=words) as raised:
        make()
    assert "hunter2" not in str(raised.value)
