"""The paths of Azure, Gemini and Bedrock pass only to their own vendor, and embeddings everywhere."""

import asyncio
import contextlib

import pytest

from proveout.testing import ModelServer, Say, Tokens
from proveout_protos.model_pb2 import SandboxSettings
from tests.support.brokers import broker_environ, running_broker
from tests.support.bubblewrap import WITHOUT_ISOLATION
from tests.support.gateways import KEY, buckets, open_gateway, raw_upstream

pytestmark = pytest.mark.slow

ANSWER = Say("Hello there.", usage=Tokens(input=100, output=20))
HELLO = [{"role": "user", "content": "Hello"}]
ARN = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.m-v1:0"


def ask_azure(gateway, streamed):
    import openai

    with openai.AzureOpenAI(azure_endpoint=gateway.origin, api_key=gateway.token, api_version="1") as sdk:
        answer = sdk.chat.completions.create(model="m", messages=HELLO, stream=streamed)
        if not streamed:
            return answer.choices[0].message.content
        return "".join(chunk.choices[0].delta.content or "" for chunk in answer if chunk.choices)


def ask_gemini(gateway, streamed):
    from google import genai

    with genai.Client(api_key=gateway.token, http_options={"base_url": gateway.origin}) as sdk:
        if not streamed:
            return sdk.models.generate_content(model="m", contents="Hello").text
        return "".join(
            each.text or "" for each in sdk.models.generate_content_stream(model="m", contents="Hi")
        )


def ask_bedrock(gateway, streamed):
    import boto3

    keys = {"aws_access_key_id": gateway.token, "aws_secret_access_key": gateway.token}
    client = boto3.client("bedrock-runtime", endpoint_url=gateway.origin, region_name="us-east-1", **keys)
    with contextlib.closing(client) as sdk:
        request = {"modelId": ARN, "messages": [{"role": "user", "content": [{"text": "Hello"}]}]}
        if not streamed:
            return sdk.converse(**request)["output"]["message"]["content"][0]["text"]
        events = sdk.converse_stream(**request)["stream"]
        return "".join(
            each["contentBlockDelta"]["delta"]["text"] for each in events if "contentBlockDelta" in each
        )


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(
    ("vendor", "ask", "api", "model"),
    [
        ("azure", ask_azure, "chat", "m"),
        ("gemini", ask_gemini, "gemini", "m"),
        ("bedrock", ask_bedrock, "converse", ARN),
    ],
)
async def test_a_vendors_sdk_gets_its_answer_which_is_metered(sandbox, vendor, ask, api, model, streamed):
    with ModelServer([ANSWER], api_key=KEY) as server:
        async with open_gateway(sandbox, server.origin, vendor=vendor) as gateway:
            assert await asyncio.to_thread(ask, gateway, streamed) == ANSWER.text
    (exchange,) = gateway.exchanges
    assert (exchange.api, exchange.model, exchange.usage.input, exchange.usage.output) == (
        api,
        model,
        100,
        20,
    )
    assert not exchange.HasField("error") and KEY.encode() not in exchange.request.SerializeToString()


async def test_embeddings_pass_and_are_metered(sandbox, client):
    with ModelServer([], api_key=KEY) as server:
        async with open_gateway(sandbox, server.base_url) as gateway:
            body, headers = {"model": "e", "input": "x" * 40}, {"authorization": f"Bearer {gateway.token}"}
            response = await client.post(f"{gateway.origin}/v1/embeddings", json=body, headers=headers)
    assert response.json()["data"][0]["embedding"]
    assert [(each.api, buckets(each.usage)["input"]) for each in gateway.exchanges] == [("embeddings", 10)]


@pytest.mark.parametrize(
    ("vendor", "path"),
    [
        ("azure", "/openai/files"),
        ("azure", "/openai/deployments/a%2Fb/embeddings"),
        ("gemini", "/v1beta/files"),
        ("gemini", "/v1beta/models/m:batchGenerateContent"),
        ("gemini", "/model/m/converse"),
        ("bedrock", "/model/m/invoke"),
        ("bedrock", "/model/arn:a%2F%2E%2E/converse"),
    ],
)
async def test_a_vendors_other_paths_are_refused(sandbox, client, closed_port, vendor, path):
    async with open_gateway(sandbox, f"http://127.0.0.1:{closed_port}", vendor=vendor) as gateway:
        response = await client.post(gateway.origin + path, json={}, headers={"api-key": gateway.token})
    assert response.status_code == 404


async def test_a_token_in_geminis_query_becomes_the_key_in_a_header(sandbox, client):
    async def answer(request):
        await request.reply(200, {"candidates": []})

    async with (
        raw_upstream(answer) as upstream,
        open_gateway(sandbox, upstream.origin, vendor="gemini") as gateway,
    ):
        path = "/v1beta/models/m:generateContent"
        await client.post(f"{gateway.origin}{path}?key={gateway.token}&alt=sse&other=1", json={})
    (arrived,) = upstream.arrived
    assert (arrived.target, arrived.headers["x-goog-api-key"]) == (f"{path}?alt=sse", KEY)


async def test_the_broker_signs_for_bedrock_and_its_session_token_stays_outside(client, tmp_path):
    async def echo(request):
        await request.reply(403, {"message": f"Bad signature: {request.headers['x-amz-security-token']}"})

    credentials = {"AWS_ACCESS_KEY_ID": "AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY": "s", "AWS_SESSION_TOKEN": KEY}
    environ = broker_environ(tmp_path, **WITHOUT_ISOLATION, **credentials, AWS_REGION="eu-west-1")
    async with (
        raw_upstream(echo) as upstream,
        running_broker(environ) as broker,
        broker.sandbox(SandboxSettings(provider="local", allow_unisolated=True)) as sandbox,
        open_gateway(sandbox, upstream.origin, vendor="bedrock", api_key_env="AWS_ACCESS_KEY_ID") as gateway,
    ):
        headers = {"authorization": f"Bearer {gateway.token}"}
        response = await client.post(f"{gateway.origin}/model/m/converse", json={}, headers=headers)
    signature = upstream.arrived[0].headers["authorization"]
    assert (
        signature.startswith("AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/")
        and "/eu-west-1/bedrock/" in signature
    )
    assert response.json() == {"message": "Bad signature: [masked]"}
