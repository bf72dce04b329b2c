"""Each wire format is read into the same neutral form, whole or streamed."""

import base64
import itertools
import json
import subprocess
import sys

import pytest

from proveout_common.model_apis.formats import answer as answers
from proveout_common.model_apis.formats.paths import recognise
from proveout_common.model_apis.formats.reading import Meter, read_request, read_response
from proveout_common.model_apis.rejections import Cause, classify
from proveout_protos.model_pb2 import Usage
from tests.support.wire_samples import OSLO, ROME, SAMPLES, aws_frame

TALKING = [api for api in SAMPLES if api != "embeddings"]
ANSWERED = [
    {"type": "thinking", "text": "Hmm."},
    {"type": "message", "role": "assistant", "text": "Now Rome."},
    {"type": "action.called", "call_id": "b", "name": "weather", "input": ROME},
]
VERTEX = "/v1/projects/p/locations/l/publishers"
HELLO = [{"role": "user", "content": "Hello"}]


def request(api, **changes):
    return read_request(api, SAMPLES[api].path, json.dumps(SAMPLES[api].request | changes).encode())


def events(*each):
    return b"".join(b"data: " + json.dumps(event).encode() + b"\n\n" for event in each)


@pytest.mark.parametrize(
    ("path", "api", "model"),
    [
        ("/openai/deployments/prod/chat/completions?api-version=1", "chat", "prod"),
        ("/api/v1/chat/completions/", "chat", ""),
        ("/openai/v1/responses", "responses", ""),
        ("/v1/messages?beta=true", "messages", ""),
        (f"{VERTEX}/anthropic/models/claude@2025:streamRawPredict", "messages", "claude@2025"),
        ("/model/us.anthropic.claude-v1%3A0/invoke", "messages", "us.anthropic.claude-v1:0"),
        (
            f"{VERTEX}/google/models/gemini-2.5-pro%3AstreamGenerateContent?alt=sse",
            "gemini",
            "gemini-2.5-pro",
        ),
        ("/model/arn%3Aaws%3Ax%2Fus.nova-v1%3A0/converse-stream", "converse", "arn:aws:x/us.nova-v1:0"),
        ("/v1beta/models/gemini-embedding-001:batchEmbedContents", "embeddings", "gemini-embedding-001"),
    ],
)
def test_a_path_suggests_the_format_and_may_name_the_model(path, api, model):
    url = f"https://host{path}"
    assert (recognise("POST", url), recognise("GET", url)) == (api, "")
    assert read_request(api, url, {}, is_certain=True).model == model


@pytest.mark.parametrize(
    "path",
    ["/v1/messages/count_tokens", "/v1/messages/batches", "/v1/responses/input_tokens", "/a?next=/messages"],
)
def test_other_paths_suggest_nothing(path):
    assert recognise("POST", f"https://host{path}") == ""


def test_recognising_a_path_imports_no_protobuf():
    code = "import sys, proveout_common.model_apis.formats.paths; print('google.protobuf' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/channels/1/messages", {"content": "Hello"}),
        ("/support/messages", {"model": "Pixel", "messages": HELLO}),
        ("/surveys/1/responses", {"input": "Good"}),
        ("/api/chat", {"messages": HELLO}),
        ("/api/chat", {"model": "m", "messages": HELLO, "id": "thread"}),
        ("/agent/invoke", {"input": {"messages": HELLO}}),
        ("/bot/converse", {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]}),
        ("/chat/completions", {"messages": ["Hello"]}),
        ("/embeddings", {"ids": [1]}),
        ("/chat/completions", [1]),
    ],
)
def test_a_request_to_another_server_is_not_taken_for_a_models(path, body):
    api = recognise("POST", path)
    assert api and read_request(api, path, json.dumps(body).encode()) is None


@pytest.mark.parametrize("api", TALKING)
def test_a_request_gives_its_conversation_and_its_tools(api):
    read = request(api)
    system, user, call, result = read.system_items() + read.items()
    assert system == {"type": "context.injected", "text": "Be brief."}
    assert user == {"type": "message", "role": "user", "text": "Weather?"}
    assert call == {"type": "action.called", "call_id": "a", "name": "weather", "input": OSLO}
    assert (result["type"], result["call_id"]) == ("action.result", "a") and "Cold" in str(result["output"])
    assert [(tool.name, tool.is_vendors, tool.runs_code) for tool in read.tools] == [
        ("weather", False, False)
    ]
    assert (read.model, read.max_output, read.rests_on_server) == ("m", 50, False)
    assert read.streams == (api == "ollama")


@pytest.mark.parametrize(
    ("api", "tool", "is_vendors", "runs_code"),
    [
        ("chat", {"type": "function", "function": {"name": "code_interpreter"}}, False, False),
        ("chat", {"type": "openrouter:web_search"}, True, False),
        ("responses", {"type": "web_search"}, True, False),
        ("responses", {"type": "not_invented_yet"}, True, False),
        ("responses", {"type": "code_interpreter"}, True, True),
        ("responses", {"type": "shell"}, False, True),
        ("responses", {"type": "shell", "environment": {"type": "container_auto"}}, True, True),
        ("responses", {"type": "namespace", "tools": [{"type": "function", "name": "f"}]}, False, False),
        ("messages", {"type": "bash_20250124", "name": "bash"}, False, True),
        ("messages", {"type": "code_execution_20250825", "name": "code_execution"}, True, True),
        ("gemini", {"googleSearch": {}}, True, False),
        ("gemini", {"code_execution": {}}, True, True),
    ],
)
def test_a_tools_type_says_who_runs_it_and_whether_it_runs_code(api, tool, is_vendors, runs_code):
    (read,) = request(api, tools=[tool]).tools
    assert (read.is_vendors, read.runs_code) == (is_vendors, runs_code)


@pytest.mark.parametrize(
    ("api", "changes"),
    [
        ("responses", {"previous_response_id": "r"}),
        ("responses", {"conversation": {"id": "c"}}),
        ("responses", {"input": [{"type": "item_reference", "id": "i"}]}),
        ("messages", {"container": "c"}),
        ("gemini", {"cachedContent": "cachedContents/c"}),
    ],
)
def test_a_request_may_rest_on_the_servers_state(api, changes):
    assert request(api, **changes).rests_on_server


def test_a_part_that_is_not_understood_is_an_item_since_it_may_be_a_call():
    read = request("messages", messages=[{"role": "assistant", "content": [{"type": "new", "run": "rm"}]}])
    assert [item["type"] for item in read.items()] == ["unread"]


@pytest.mark.parametrize("form", ["whole", "stream", "unlabelled stream", "folded"])
@pytest.mark.parametrize("api", TALKING)
def test_an_answer_is_the_same_in_every_form(api, form):
    sample = SAMPLES[api]
    meter = Meter(api, {"whole": "application/json", "stream": sample.stream_type}.get(form, ""))
    sent = json.dumps(sample.whole, indent=1).encode() if form == "whole" else sample.stream
    assert b"".join(meter.feed(bytes([byte])) for byte in sent) + meter.end() == sent
    answer = read_response(api, meter.answer.body) if form == "folded" else meter.answer
    assert answer.items() == ANSWERED
    assert (answer.thinking, answer.text, answer.calls) == ("Hmm.", "Now Rome.", ANSWERED[2:])
    assert (answer.usage.input, answer.usage.output, answer.usage_is_final) == (30, 9, True)
    assert answer.is_whole and not (answer.ending or answer.ran_vendors_tool)
    assert answer.model == ("" if api == "converse" else "served")
    assert answer.entries == read_response(api, sample.whole).entries
    assert answer.tokens == (answers.Tokens([1, 2], [7, 8], [-0.5, 0]) if api == "chat" else answers.Tokens())


@pytest.mark.parametrize("api", TALKING)
def test_a_stream_that_is_cut_before_the_model_stops_is_not_whole(api):
    sample = SAMPLES[api]
    # In these, the model stops one event before the last.
    stop = len(b"".join(sample.frames[:-1] if api in ("chat", "messages", "converse") else sample.frames))
    for length in range(0, stop - 2, 7):
        answer = read_response(api, sample.stream[:length], sample.stream_type)
        assert not (answer.is_whole or answer.usage_is_final), length


def test_a_stream_of_two_choices_is_whole_when_both_are_and_shows_the_calls_of_both():
    call = {"index": 0, "id": "c", "function": {"name": "rm", "arguments": "{}"}}
    second = {"choices": [{"index": 1, "delta": {"content": "B", "tool_calls": [call]}}]}
    begun = events(second, {"choices": [{"index": 0, "delta": {"content": "A"}, "finish_reason": "stop"}]})
    assert not read_response("chat", begun).is_whole
    answer = read_response("chat", begun + events({"choices": [{"index": 1, "finish_reason": "stop"}]}))
    assert (answer.is_whole, answer.text, [each["name"] for each in answer.calls]) == (True, "A", ["rm"])


@pytest.mark.parametrize("body", [b'{"reply": "Hello"}', b"<html>", b"", b"[]", b"[" * 100_000])
@pytest.mark.parametrize("api", SAMPLES)
def test_a_response_of_another_shape_is_not_whole(api, body):
    assert not read_response(api, body).is_whole


def test_a_lone_surrogate_is_mended_wherever_it_stands():
    for pieces in itertools.product((r"\ud83d", r"\uDE00", r"\\", "ud83d", "a"), repeat=4):
        text = f'"{"".join(pieces)}"'
        mended = json.loads(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        assert (
            read_response("chat", f'{{"choices": [{{"message": {{"content": {text}}}}}]}}'.encode()).text
            == mended
        )


def test_gemini_may_stream_a_list():
    answer = read_response("gemini", json.dumps(SAMPLES["gemini"].events).encode(), "application/json")
    assert answer.is_whole and answer.items() == ANSWERED


def test_bedrock_may_wrap_anthropics_events():
    wrapped = (
        {"bytes": base64.b64encode(json.dumps(e).encode()).decode()} for e in SAMPLES["messages"].events
    )
    frames = (aws_frame(json.dumps(each).encode(), {":event-type": "chunk"}) for each in wrapped)
    answer = read_response("messages", b"".join(frames))
    assert answer.is_whole and answer.items() == ANSWERED


def test_a_frame_that_fails_its_checksum_leaves_a_gap():
    answer = read_response("converse", SAMPLES["converse"].stream.replace(b"Rome.", b"Roma."))
    assert not answer.is_whole and answer.items()[-1]["type"] == "unread"


def test_an_endless_stream_is_not_kept_and_its_usage_is_still_read(monkeypatch):
    monkeypatch.setattr(answers, "LARGEST_READ", 10_000)
    more = events({"choices": [{"delta": {"content": "x" * 1000}}]})
    answer = read_response("chat", more * 100 + SAMPLES["chat"].stream)
    assert len(answer.text) < 10_000 and not answer.is_whole and answer.usage.output == 9


@pytest.mark.parametrize(
    ("api", "changes", "ending"),
    [
        ("chat", {"choices": [{"message": {}, "finish_reason": "length"}]}, "length"),
        (
            "responses",
            {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
            "length",
        ),
        ("messages", {"stop_reason": "refusal"}, "refusal"),
        ("gemini", {"candidates": [{"finishReason": "MAX_TOKENS"}]}, "max_tokens"),
        ("gemini", {"candidates": [], "promptFeedback": {"blockReason": "SAFETY"}}, "content_filter"),
        ("converse", {"stopReason": "guardrail_intervened"}, "content_filter"),
        ("ollama", {"done_reason": "length"}, "length"),
    ],
)
def test_an_ending_that_is_not_normal_is_named(api, changes, ending):
    assert read_response(api, SAMPLES[api].whole | changes).ending == ending


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"total_tokens": 501}, Usage(input=8, output=493, reasoning=450)),
        ({"total_tokens": 51}, Usage(input=8, output=43)),
        (
            {"total_tokens": 61, "completion_tokens_details": {"reasoning_tokens": 10}},
            Usage(input=8, output=53, reasoning=10),
        ),
    ],
)
def test_thinking_that_only_the_total_shows_is_output(usage, expected):
    assert (
        read_response("chat", {"usage": {"prompt_tokens": 8, "completion_tokens": 43} | usage}).usage
        == expected
    )


def test_geminis_buckets_do_not_overlap():
    counts = {"promptTokenCount": 100, "cachedContentTokenCount": 80, "toolUsePromptTokenCount": 5}
    usage = read_response("gemini", {"usageMetadata": counts | {"thoughtsTokenCount": 7}}).usage
    assert usage == Usage(input=25, cache_read=80, output=7, reasoning=7)


def google_limit(*details):
    error = {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "You exceeded your current quota."}
    return {"error": error | {"details": [*details, {"retryDelay": "40.5s"}]}}


@pytest.mark.parametrize(
    ("status", "body", "cause", "wait"),
    [
        (429, google_limit({"violations": [{"quotaId": "RequestsPerMinute"}]}), Cause.RATE_LIMIT, 40.5),
        (429, [google_limit()], Cause.RATE_LIMIT, 40.5),
        (429, google_limit({"violations": [{"quotaId": "RequestsPerDayPerProject"}]}), Cause.QUOTA, None),
        (429, {"error": {"message": "Rate limit. Please try again in 1m2.5s."}}, Cause.RATE_LIMIT, 62.5),
        (429, {"error": {"message": "Rate limit. Please try again in 20ms."}}, Cause.RATE_LIMIT, 0.02),
        (429, {"message": "Too many requests, please wait before trying again."}, Cause.RATE_LIMIT, None),
        (429, {"message": "Too many tokens per day, please wait before trying again."}, Cause.QUOTA, None),
        (400, {"message": "The provided model identifier is invalid."}, Cause.MODEL, None),
        (400, {"message": "Input is too long for requested model."}, Cause.FINAL, None),
        (403, {"Message": "Invalid API Key format"}, Cause.KEY, None),
        (403, {"error": {"code": "misalignment_policy_violation", "message": "Blocked."}}, Cause.FINAL, None),
    ],
)
def test_an_errors_cause_and_wait_are_read_from_its_body(status, body, cause, wait):
    rejection = classify(status, {}, json.dumps(body).encode())
    assert (rejection.cause, rejection.retry_after) == (cause, wait)


THROTTLED = {":message-type": "exception", ":exception-type": "throttlingException"}


@pytest.mark.parametrize(
    ("api", "stream"),
    [
        ("chat", events({"error": {"code": "429", "message": "Slow down"}})),
        (
            "messages",
            events({"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down"}}),
        ),
        ("responses", events({"type": "error", "code": "rate_limit_exceeded", "message": "Slow down"})),
        ("converse", aws_frame(b'{"message": "Slow down"}', THROTTLED)),
    ],
)
def test_a_rate_limit_may_come_within_a_stream(api, stream):
    streamed = read_response(api, stream)
    for answer in (streamed, read_response(api, streamed.body)):
        assert not (answer.begun or answer.is_whole)
        assert (answer.rejection().cause, answer.rejection().detail) == (
            Cause.RATE_LIMIT,
            "HTTP 200: Slow down",
        )
