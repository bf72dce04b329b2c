"""Where model requests were recorded, each is a step of the trajectory."""

import json

import pytest

from proveout._json.atif import trajectory
from proveout_common.model_apis.formats.reading import read_request, read_response
from proveout_protos.model_pb2 import TURN_STATUS_COMPLETED, Attempt, Event, Evidence, Price, Reply, Usage
from proveout_protos.requests_pb2 import ModelRequest, ModelResponse
from proveout_runner.evidence.cost import PriceTable
from proveout_runner.evidence.transcript import transcript_of
from proveout_runner.model_requests.metering import Metering
from proveout_runner.model_requests.reading import read
from tests.support.real_harbor import validate
from tests.support.wire_samples import ROME, SAMPLES, SCHEMA

TALKING = [api for api in SAMPLES if api != "embeddings"]
SECRET = "sk-0123456789"
CHAT = SAMPLES["chat"]
FIRST = CHAT.request | {"messages": CHAT.request["messages"][:2]}


class Recorded:
    def __init__(self):
        self.evidence = Evidence(turns=[{"message": "Weather?"}])
        prices = PriceTable({"m": Price(input=1_000, output=10_000)})
        self._metering = Metering(self.evidence, prices, lambda text: SECRET in text, reads_events=True)

    def ask(self, api, body, answer, status=200):
        request = ModelRequest(api=api, url=SAMPLES[api].path, body=json.dumps(body).encode())
        answer = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self._metering.end(
            self._metering.begin(request, 0), read(request, ModelResponse(status=status, body=answer))
        )

    def trajectory(self, **reply):
        self.evidence.turns[0].reply.CopyFrom(Reply(status=TURN_STATUS_COMPLETED, **reply))
        return trajectory(Attempt(), self.evidence, transcript_of(self.evidence))


def with_two_steps(api):
    """The model calls twice with the same id, and only the first call is answered."""
    sample, recorded = SAMPLES[api], Recorded()
    request = read_request(api, sample.path, sample.request)
    key, (*opening, _, result) = request.conversation_key, request.entries
    recorded.ask(api, sample.request | {key: opening}, sample.stream)
    result = json.loads(json.dumps(result).replace('"a"', '"b"'))
    longer = [*opening, *read_response(api, sample.whole).entries, result]
    recorded.ask(api, sample.request | {key: longer}, sample.whole)
    return recorded.trajectory(text="Now Rome.", usage=Usage(input=60, output=18), cost=0.24)


def with_odd_requests():
    recorded = Recorded()
    recorded.ask("embeddings", SAMPLES["embeddings"].request, SAMPLES["embeddings"].whole)
    recorded.ask("chat", FIRST, {"error": {"message": "Busy"}}, 503)
    recorded.ask("chat", FIRST, b"".join(CHAT.frames[:2]))
    return recorded.trajectory(text="Sorry.")


@pytest.mark.parametrize("api", TALKING)
def test_each_request_is_a_step_with_its_own_usage(api):
    made = with_two_steps(api)
    system, user, first, second = made["steps"]
    assert [(step["source"], step["message"]) for step in (system, user)] == [
        ("system", "Be brief."),
        ("user", "Weather?"),
    ]
    for step in (first, second):
        assert (step["reasoning_content"], step["message"], step["llm_call_count"]) == (
            "Hmm.",
            "Now Rome.",
            1,
        )
        assert [call["arguments"] for call in step["tool_calls"]] == [ROME]
        figures = [step["metrics"][name] for name in ("prompt_tokens", "completion_tokens", "cost_usd")]
        assert figures == [30, 9, 0.12]
    (result,) = first["observation"]["results"]
    assert "Cold" in result["content"] and "observation" not in second
    assert made["final_metrics"]["total_prompt_tokens"] == 60
    function = {"name": "weather", "parameters": SCHEMA}
    assert made["agent"]["tool_definitions"] == [{"type": "function", "function": function}]


def test_a_step_has_the_tokens_that_its_server_gave():
    for step in with_two_steps("chat")["steps"][2:]:
        given = [step["metrics"][name] for name in ("prompt_token_ids", "completion_token_ids", "logprobs")]
        assert given == [[1, 2], [7, 8], [-0.5, 0]]
    assert "logprobs" not in with_two_steps("messages")["steps"][2]["metrics"]


def test_tokens_that_could_spell_out_a_secret_are_not_stored():
    recorded = Recorded()
    for content in ("Hello", SECRET, "Go on"):
        recorded.ask("chat", FIRST | {"messages": [{"role": "user", "content": content}]}, CHAT.whole)
    steps = [step for step in recorded.trajectory()["steps"] if step["source"] == "agent"]
    kept = [
        step["metrics"].keys() & {"prompt_token_ids", "completion_token_ids", "logprobs"} for step in steps
    ]
    assert list(map(len, kept)) == [3, 0, 0]


def test_a_request_with_no_words_of_the_agents_is_a_system_step():
    _, embedding, _, failed, cut, reply = with_odd_requests()["steps"]
    assert (embedding["source"], embedding["extra"]["metrics"]["prompt_tokens"]) == ("system", 30)
    assert (failed["source"], "Busy" in failed["extra"]["error"]) == ("system", True)
    assert (cut["message"], "broke off" in cut["extra"]["error"]) == ("Now ", True)
    assert "prompt_tokens" not in cut["metrics"]
    assert (reply["message"], "llm_call_count" in reply) == ("Sorry.", False)


def test_the_agents_own_events_add_only_what_its_requests_lack():
    recorded = Recorded()
    recorded.ask("chat", FIRST, CHAT.whole)
    events = [
        Event(type="message", role="assistant", text="Now Rome."),
        Event(type="action.called", call_id="b", name="weather"),
        Event(type="action.result", call_id="b", output_json='"Warm"'),
        Event(type="action.called", call_id="own", name="log"),
        Event(type="skill.loaded", name="pdf"),
    ]
    _, _, step, skill = recorded.trajectory(text="Now Rome.", events=events, reports_events=True)["steps"]
    assert (len(step["tool_calls"]), step["observation"]["results"][0]["content"]) == (1, "Warm")
    assert step["extra"]["reported_calls"] == [{"function_name": "log", "arguments": {}}]
    assert skill["extra"]["name"] == "pdf"


def test_calls_that_the_agent_made_without_a_model_are_kept():
    recorded = Recorded()
    recorded.ask("chat", FIRST, CHAT.whole | {"choices": [{"message": {"content": "Run ls."}}]})
    events = [
        Event(type="action.called", call_id="1", name="ls"),
        Event(type="action.result", call_id="1", text="a"),
    ]
    *_, step = recorded.trajectory(events=events, reports_events=True)["steps"]
    assert (step["tool_calls"][0]["function_name"], step["observation"]["results"][0]["content"]) == (
        "ls",
        "a",
    )


@pytest.mark.slow
def test_harbors_own_models_accept_these_trajectories(tmp_path):
    made = [*map(with_two_steps, TALKING), with_odd_requests()]
    assert validate(made, tmp_path) == [None] * len(made)
