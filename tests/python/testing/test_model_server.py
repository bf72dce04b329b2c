"""proveout.testing, as the vendors' own SDKs see it."""

import gzip
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest

from proveout.testing import HttpError, ModelServer, Say, Tokens, ToolCall
from proveout.testing.__main__ import read_script

USAGE = Tokens(input=100, cache_read=900, cache_write=50, output=200, reasoning=30)
SCRIPT = [
    Say("Looking.", thinking="Hm.", tool_calls=[ToolCall("ls", {"path": "é"}), ToolCall("pwd")], usage=USAGE),
    "Done.",
    Say(tool_calls=[ToolCall("ls", id="fixed")]),
    "Done.",
]


class Conversation:
    """A small agent on a vendor's SDK, which checks each response against the SDK's own types."""

    def __init__(self, server, api, streamed=False, key="key", retries=0):
        options = {"api_key": key, "max_retries": retries, "_strict_response_validation": True}
        self.sdk = (
            anthropic.Anthropic(base_url=server.origin, **options)
            if api == "messages"
            else openai.OpenAI(base_url=server.base_url, **options)
        )
        self.api, self.streamed = api, streamed
        self.history, self.calls, self.usages = [], [], []

    def send(self, message):
        self.history.append({"role": "user", "content": message})
        while (text := getattr(self, f"_{self.api}")()) is None:
            pass
        return text

    def _messages(self):
        request = {"model": "m", "max_tokens": 9, "messages": self.history}
        if self.streamed:
            with self.sdk.messages.stream(**request) as events:
                answer = events.get_final_message()
        else:
            answer = self.sdk.messages.create(**request)
        usage = answer.usage
        cached = usage.cache_read_input_tokens + usage.cache_creation_input_tokens
        self.usages.append((usage.input_tokens + cached, usage.cache_read_input_tokens, usage.output_tokens))
        self.history.append({"role": "assistant", "content": answer.content})
        if not (calls := [block for block in answer.content if block.type == "tool_use"]):
            return answer.content[-1].text
        self.calls += [ToolCall(call.name, call.input, id=call.id) for call in calls]
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": call.name} for call in calls]
        self.history.append({"role": "user", "content": results})
        return None

    def _responses(self):
        if self.streamed:
            with self.sdk.responses.stream(model="m", input=self.history) as events:
                answer = events.get_final_response()
        else:
            answer = self.sdk.responses.create(model="m", input=self.history)
        usage = answer.usage
        self.usages.append(
            (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens)
        )
        self.history += [item.model_dump(warnings=False) for item in answer.output]
        calls = [item for item in answer.output if item.type == "function_call"]
        self.calls += [ToolCall(call.name, json.loads(call.arguments), id=call.call_id) for call in calls]
        self.history += [
            {"type": "function_call_output", "call_id": c.call_id, "output": c.name} for c in calls
        ]
        return None if calls else answer.output_text

    def _chat(self):
        request = {"model": "m", "messages": self.history}
        if self.streamed:
            with self.sdk.chat.completions.stream(
                **request, stream_options={"include_usage": True}
            ) as events:
                answer = events.get_final_completion()
        else:
            answer = self.sdk.chat.completions.create(**request)
        usage, message = answer.usage, answer.choices[0].message
        cached = usage.prompt_tokens_details.cached_tokens
        self.usages.append((usage.prompt_tokens, cached, usage.completion_tokens))
        self.history.append(message.model_dump(warnings=False))
        for call in message.tool_calls or ():
            self.calls.append(ToolCall(call.function.name, json.loads(call.function.arguments), id=call.id))
            self.history.append({"role": "tool", "tool_call_id": call.id, "content": call.function.name})
        return None if message.tool_calls else message.content


each_api = pytest.mark.parametrize("api", ["messages", "responses", "chat"])


@each_api
@pytest.mark.parametrize("streamed", [True, False])
def test_an_agent_goes_through_the_script_over_two_turns(api, streamed):
    with ModelServer(SCRIPT, api_key="key") as server:
        agent = Conversation(server, api, streamed)
        assert (agent.send("One"), agent.send("Two")) == ("Done.", "Done.")
        with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match="all of its 4 steps"):
            agent.send("Three")
    assert agent.calls == server.tool_calls and len(agent.calls) == 3
    assert agent.usages[0] == (1050, 900, 200)
    assert server.usage == USAGE + Tokens(input=300, output=60)
    seen = [(request.step, request.prompt) for request in server.requests]
    assert seen == [(0, "One"), (1, "One"), (2, "Two"), (3, "Two"), (None, "Three")]
    last = server.requests[3]
    assert (last.api, last.model, last.streamed) == (api, "m", streamed)
    assert last.tool_results == {call.id: call.name for call in agent.calls}


@each_api
def test_conversations_at_once_each_get_the_whole_script_with_its_failures(api):
    script = [SCRIPT[0], HttpError(429, headers={"retry-after-ms": "1"}, times=2), *SCRIPT[1:]]
    with ModelServer(script) as server, ThreadPoolExecutor(4) as pool:
        agents = [Conversation(server, api, retries=2) for _ in range(4)]
        assert set(pool.map(lambda agent: (agent.send("One"), agent.send("Two")), agents)) == {("Done.",) * 2}
    assert sorted(request.step for request in server.requests) == sorted([0, 1, 1, 2, 3, 4] * 4)


def test_an_attempts_retry_gets_past_a_failure_though_its_prompt_has_the_time_in_it():
    with ModelServer([HttpError(429), "Done."]) as server:
        for sandbox, prompt in (("a", "12:00 Go"), ("b", "12:00 Go"), ("a", "12:01 Go")):
            body = {"model": "m", "messages": [{"role": "user", "content": prompt}]}
            headers = {"x-proveout-sandbox": sandbox}
            httpx.post(f"{server.base_url}/chat/completions", json=body, headers=headers, trust_env=False)
    assert [request.step for request in server.requests] == [0, 0, 1]


def test_answers_that_the_script_did_not_give_do_not_move_it():
    with ModelServer(["First", "Second"]) as server:
        agent = Conversation(server, "chat")
        agent.history = [
            {"role": "user", "content": "An example"},
            {"role": "assistant", "content": "Its answer"},
        ]
        assert agent.send("Now you") == "First"


def test_a_conversation_that_the_server_is_to_remember_is_followed():
    with ModelServer(["First", Say(tool_calls=[ToolCall("apply_patch", "*** Begin Patch")])]) as server:
        sdk = Conversation(server, "responses").sdk
        first = sdk.responses.create(model="m", input="One")
        tools = [{"type": "custom", "name": "apply_patch"}]
        with sdk.responses.stream(
            model="m", input="Two", previous_response_id=first.id, tools=tools
        ) as events:
            (call,) = events.get_final_response().output
    assert (call.type, call.input) == ("custom_tool_call", "*** Begin Patch")
    assert server.requests[1].tools == ["apply_patch"]


@each_api
def test_a_wrong_key_and_a_scripted_error_are_the_sdks_own_errors(api):
    with ModelServer(
        [HttpError(429, "Slow down", headers={"retry-after": "3"}, times=None)], api_key="key"
    ) as server:
        with pytest.raises((openai.AuthenticationError, anthropic.AuthenticationError)):
            Conversation(server, api, key="other").send("Hi")
        agent = Conversation(server, api)
        for _ in range(3):
            with pytest.raises(
                (openai.RateLimitError, anthropic.RateLimitError), match="Slow down"
            ) as raised:
                agent.send("Hi")
    assert raised.value.response.headers["retry-after"] == "3"


@pytest.mark.parametrize("path", ["messages", "responses", "chat/completions"])
def test_a_dropped_stream_has_no_whole_call_and_the_retry_gets_the_next_step(path):
    with ModelServer([Say(tool_calls=[ToolCall("rm", {"path": "all"})], drop=True), "Again"]) as server:
        request, received = {"url": f"{server.base_url}/{path}", "json": {"stream": True}}, []
        with pytest.raises(httpx.RemoteProtocolError), httpx.stream("POST", **request) as response:
            received.extend(response.iter_text())
        assert received and "path" not in "".join(received)
        assert "Again" in httpx.post(**request).text
    assert not server.tool_calls and server.usage == Say().usage


def test_a_delay_holds_the_answer_back_and_not_the_end_of_the_block():
    with ModelServer([Say("Late", delay=3600)]) as server, pytest.raises(httpx.ReadTimeout):
        httpx.post(f"{server.base_url}/responses", json={}, timeout=0.2)


def test_a_function_answers_and_what_it_raises_is_raised_by_the_block():
    def answer(request):
        assert request.prompt != "Bad", "not that"
        return request.prompt.upper()

    with pytest.raises(AssertionError, match="not that"), ModelServer(answer) as server:
        agent = Conversation(server, "chat")
        assert (agent.send("a"), agent.send("b")) == ("A", "B")
        with pytest.raises(openai.BadRequestError, match="The script raised AssertionError"):
            agent.send("Bad")
    assert [request.answer.text for request in server.requests[:2]] == ["A", "B"]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ModelServer("Hello"), "list of steps"),
        (lambda: ModelServer([ToolCall("ls")]), "A step is text"),
        (lambda: Say(ToolCall("ls")), "tool_calls="),
        (lambda: Say(usage={"input": 1}), "Tokens"),
        (lambda: Say(delay=-1), "seconds"),
        (lambda: Tokens(output=1, reasoning=2), "part of"),
        (lambda: ToolCall("ls", {"path": object()}), "JSON"),
        (lambda: HttpError(200), "300 to 599"),
    ],
)
def test_a_wrong_script_is_refused_as_it_is_written(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


SCRIPT_FILES = {
    "script.yaml": "- {status: 500, headers: {retry-after-ms: '1'}}\n"
    "- {tool_calls: [{name: ls}], usage: {input: 7}}\n"
    "- Done.\n",
    "script.py": "from proveout.testing import *\n"
    "script = [HttpError(500, headers={'retry-after-ms': '1'}),\n"
    "    Say(tool_calls=[ToolCall('ls')], usage=Tokens(input=7)), lambda request: 'Done.']\n",
}


def serve(path, *flags):
    command = [sys.executable, "-m", "proveout.testing", path, *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("name", SCRIPT_FILES)
def test_the_command_serves_a_script_until_it_is_told_to_stop(tmp_path, name):
    (tmp_path / name).write_text(SCRIPT_FILES[name])
    with serve(tmp_path / name, "--api-key", "key") as process:
        try:
            process.base_url = process.stdout.readline().strip()
            agent = Conversation(process, "chat", retries=1)
            assert (agent.send("Hi"), agent.usages[0][0]) == ("Done.", 7)
        finally:
            process.terminate()
        printed, errors = process.communicate()
    assert [json.loads(line)["status"] for line in printed.splitlines()] == [500, 200, 200]
    assert (process.returncode, errors) == (0, "")


def test_the_command_says_which_step_is_wrong(tmp_path):
    (tmp_path / "script.json").write_text('["Hi", {"txet": "Hi"}]')
    with serve(tmp_path / "script.json") as process:
        errors = process.communicate()[1]
    assert process.returncode == 2 and "Step 2" in errors and "txet" in errors and "Traceback" not in errors


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["script.json", "script.yaml"])
def test_a_script_reads_the_same_however_it_was_saved(tmp_path, name, encoding):
    (tmp_path / name).write_bytes('["Café"]\r\n'.encode(encoding))
    assert read_script(tmp_path / name) == ["Café"]
    (tmp_path / name).write_bytes('["Łódź"]'.encode("cp1250"))
    with pytest.raises(ValueError, match=r"Line 1: .* Save the file as UTF-8"):
        read_script(tmp_path / name)


def test_a_corrupt_gzip_body_is_a_bad_request():
    corrupt = {"content": gzip.compress(b"{}")[:10] + b"\xff" * 20, "headers": {"content-encoding": "gzip"}}
    with ModelServer(["Hello"]) as server:
        assert httpx.post(f"{server.base_url}/responses", **corrupt, trust_env=False).status_code == 400
