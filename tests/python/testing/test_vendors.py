"""The scripted model as Google's, AWS's and Azure's own SDKs see it."""

import math

import boto3
import botocore.config
import botocore.exceptions
import httpx
import openai
import pytest
import urllib3
from google import genai

from proveout.testing import HttpError, Limits, ModelServer, Say, Tokens, ToolCall

USAGE = Tokens(input=100, cache_read=900, cache_write=50, output=200, reasoning=30)
CALLS = [ToolCall("weather", {"city": "Zürich"}), ToolCall("weather", {"city": "Oslo"})]
SCRIPT = [
    Say("Looking that up now.", thinking="Hm, two cities.", tool_calls=CALLS, usage=USAGE),
    "It is sunny in both of them.",
    "You are welcome.",
]
DROPPED = [Say(tool_calls=CALLS, drop=True), "Again"]
BEDROCK_MODEL = "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-v1:0"

whole_and_streamed = pytest.mark.parametrize("streamed", [False, True])


def gemini(server, key="key"):
    return genai.Client(api_key=key, vertexai=False, http_options={"base_url": server.origin})


def bedrock(server, key="key"):
    return boto3.client(
        "bedrock-runtime",
        endpoint_url=server.origin,
        region_name="us-east-1",
        aws_access_key_id=key,
        aws_secret_access_key="secret",
        config=botocore.config.Config(retries={"total_max_attempts": 1}, defaults_mode="legacy"),
    )


def azure(server, key="key"):
    return openai.AzureOpenAI(azure_endpoint=server.origin, api_key=key, api_version="v", max_retries=0)


def user(text):
    return {"role": "user", "content": [{"text": text}]}


@whole_and_streamed
def test_geminis_sdk_runs_the_calls_and_goes_through_the_script(streamed):
    cities = []

    def weather(city: str) -> str:
        cities.append(city)
        return f"Sun in {city}"

    def send(message):
        last = list(chat.send_message_stream(message)) if streamed else [chat.send_message(message)]
        return "".join(part.text or "" for chunk in last for part in chunk.parts)

    with ModelServer(SCRIPT, api_key="key") as server, gemini(server) as client:
        chat = client.chats.create(model="gemini-2.5-flash", config={"tools": [weather]})
        assert send("Weather?").endswith("It is sunny in both of them.")
        assert send("Thanks") == "You are welcome."
    assert cities == ["Zürich", "Oslo"]
    assert [(r.step, r.prompt) for r in server.requests] == [(0, "Weather?"), (1, "Weather?"), (2, "Thanks")]
    seen = server.requests[1]
    assert (seen.api, seen.model, seen.streamed) == ("gemini", "gemini-2.5-flash", streamed)
    assert seen.tools == ["weather"] and "Sun in Oslo" in seen.tool_results["weather"]


@whole_and_streamed
def test_gemini_counts_thoughts_apart_and_the_cache_within_the_prompt(streamed):
    with ModelServer(SCRIPT) as server, gemini(server) as client:
        models, asked = client.models, {"model": "g", "contents": "Hi"}
        chunks = (
            list(models.generate_content_stream(**asked)) if streamed else [models.generate_content(**asked)]
        )
    usage = chunks[-1].usage_metadata
    assert (usage.prompt_token_count, usage.cached_content_token_count) == (1050, 900)
    assert (usage.candidates_token_count, usage.thoughts_token_count, usage.total_token_count) == (
        170,
        30,
        1250,
    )
    assert "".join(part.text for chunk in chunks for part in chunk.parts if part.thought) == "Hm, two cities."
    assert chunks[-1].candidates[0].finish_reason == "STOP"


def test_geminis_errors_are_its_sdks_own():
    script = [HttpError(503, "Overloaded")]
    with ModelServer(script, api_key="key", limits=Limits(requests=1, per=3600)) as server:
        errors = []
        for key in ("other", "key", "key"):
            with gemini(server, key) as client, pytest.raises(genai.errors.APIError) as raised:
                client.models.generate_content(model="g", contents="Hi")
            errors.append(raised.value)
    expected = [(400, "INVALID_ARGUMENT"), (503, "UNAVAILABLE"), (429, "RESOURCE_EXHAUSTED")]
    assert [(error.code, error.status) for error in errors] == expected
    quota, retry = errors[2].details["error"]["details"]
    assert quota["violations"][0]["quotaValue"] == "1"
    assert 3000 < int(retry["retryDelay"].removesuffix("s")) <= 3600


def test_a_dropped_stream_of_gemini_has_no_call_and_no_end():
    with ModelServer(DROPPED) as server:
        url, received = f"{server.origin}/v1beta/models/g:streamGenerateContent?alt=sse", []
        with pytest.raises(httpx.RemoteProtocolError), httpx.stream("POST", url, json={}) as response:
            received.extend(response.iter_text())
    assert received and "weather" not in "".join(received) and "STOP" not in "".join(received)


def converse_by_stream(client, **request):
    """The answer that the events add up to, with each call's input left as text."""
    blocks, answer = {}, {}
    for event in client.converse_stream(**request)["stream"]:
        ((kind, fields),) = event.items()
        if kind == "contentBlockStart":
            blocks[fields["contentBlockIndex"]] = {"toolUse": fields["start"]["toolUse"] | {"input": ""}}
        elif kind != "contentBlockDelta":
            answer |= fields
        elif "toolUse" in fields["delta"]:
            blocks[fields["contentBlockIndex"]]["toolUse"]["input"] += fields["delta"]["toolUse"]["input"]
        elif "text" in fields["delta"]:
            blocks.setdefault(fields["contentBlockIndex"], {"text": ""})["text"] += fields["delta"]["text"]
    return answer | {"output": {"message": {"role": answer["role"], "content": list(blocks.values())}}}


@whole_and_streamed
def test_boto3_goes_through_the_script(streamed):
    tools = {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": {"type": "object"}}}}]}
    history = []

    def send(message):
        history.append(message)
        request = {"modelId": BEDROCK_MODEL, "messages": history, "toolConfig": tools}
        answer = converse_by_stream(client, **request) if streamed else client.converse(**request)
        history.append(answer["output"]["message"])
        return answer

    with ModelServer(SCRIPT, api_key="key") as server:
        client = bedrock(server)
        first = send(user("Weather?"))
        calls = [block["toolUse"] for block in history[-1]["content"] if "toolUse" in block]
        results = [{"toolResult": {"toolUseId": c["toolUseId"], "content": [{"text": "Sun"}]}} for c in calls]
        assert send({"role": "user", "content": results})["stopReason"] == "end_turn"
        assert send(user("Thanks"))["output"]["message"]["content"] == [{"text": "You are welcome."}]
    assert first["stopReason"] == "tool_use"
    assert first["usage"] == {
        "inputTokens": 100,
        "cacheReadInputTokens": 900,
        "cacheWriteInputTokens": 50,
        "outputTokens": 200,
        "totalTokens": 1250,
    }
    assert calls[1]["input"] == ('{"city": "Oslo"}' if streamed else {"city": "Oslo"})
    seen = server.requests[1]
    assert (seen.api, seen.model, seen.streamed, seen.tools) == (
        "converse",
        BEDROCK_MODEL,
        streamed,
        ["weather"],
    )
    assert seen.tool_results == {call.id: "Sun" for call in server.tool_calls}


def test_bedrocks_errors_are_boto3s_own():
    script = [HttpError(400, "Input is too long for requested model.")]
    with ModelServer(script, api_key="key", limits=Limits(requests=1, per=3600)) as server:
        errors = []
        for client in (bedrock(server, "other"), *[bedrock(server)] * 2):
            with pytest.raises(botocore.exceptions.ClientError) as raised:
                client.converse(modelId="m", messages=[user("Hi")])
            errors.append(raised.value)
    assert errors[0].response["Error"]["Code"] == "UnrecognizedClientException"
    assert isinstance(errors[1], client.exceptions.ValidationException) and "too long" in str(errors[1])
    assert isinstance(errors[2], client.exceptions.ThrottlingException)


def test_a_dropped_stream_of_converse_breaks_and_the_retry_gets_the_next_step():
    with ModelServer(DROPPED) as server:
        client, request = bedrock(server), {"modelId": "m", "messages": [user("Hi")]}
        with pytest.raises(urllib3.exceptions.ProtocolError):
            converse_by_stream(client, **request)
        assert converse_by_stream(client, **request)["output"]["message"]["content"] == [{"text": "Again"}]


def test_azures_client_reaches_a_deployment_and_gets_azures_errors():
    asked = {"model": "mine", "messages": [{"role": "user", "content": "Hi"}]}
    with ModelServer(SCRIPT, api_key="key", limits=Limits(requests=4, per=3600)) as server:
        client = azure(server)
        assert len(client.chat.completions.create(**asked).choices[0].message.tool_calls) == 2
        chunks = list(
            client.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True})
        )
        assert chunks[-1].usage.total_tokens == 1250
        assert client.responses.create(model="mine", input="Hi").output_text == "Looking that up now."
        assert client.embeddings.create(model="mine", input="Hi").usage.prompt_tokens == 1
        with pytest.raises(openai.RateLimitError, match="exceeded call rate limit"):
            client.chat.completions.create(**asked)
        with pytest.raises(openai.AuthenticationError, match="invalid subscription key"):
            azure(server, "other").chat.completions.create(**asked)
    assert server.requests[0].path == "/openai/deployments/mine/chat/completions?api-version=v"
    assert {request.model for request in server.requests} == {"mine"}


def test_embeddings_depend_on_the_text_alone_and_take_no_step():
    with ModelServer([]) as server, gemini(server) as google:
        embeddings = openai.OpenAI(base_url=server.base_url, api_key="key").embeddings
        packed = embeddings.create(model="e", input=["a" * 40, "b" * 8, "a" * 40], dimensions=32)
        plain = embeddings.create(model="e", input="a" * 40, dimensions=32, encoding_format="float")
        assert (packed.usage.prompt_tokens, server.usage) == (22, Tokens(input=32))
        assert (
            len(google.models.embed_content(model="gemini-embedding-001", contents=["a", "b"]).embeddings)
            == 2
        )
    first, second, third = (item.embedding for item in packed.data)
    assert first == third != second and len(first) == 32 and math.hypot(*first) == pytest.approx(1)
    assert plain.data[0].embedding == pytest.approx(first, abs=1e-6)
    assert {(request.api, request.step) for request in server.requests} == {("embeddings", None)}
