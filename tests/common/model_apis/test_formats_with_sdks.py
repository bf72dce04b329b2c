"""What the vendors' own SDKs send is read in full, and they read our samples as we do."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from proveout_common.model_apis.formats.paths import recognise
from proveout_common.model_apis.formats.reading import read_request, read_response
from tests.support.wire_samples import ROME, SAMPLES

pytestmark = pytest.mark.slow
NOVA = "us.amazon.nova-pro-v1:0"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        api = recognise("POST", self.path)
        request = read_request(api, self.path, self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        sample = SAMPLES[api]
        body = sample.stream if request.streams else json.dumps(sample.whole).encode()
        self.send_response(200)
        self.send_header("content-type", sample.stream_type if request.streams else "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


# Each sends a conversation, and returns the text and the call's input as its SDK read them.


def chat(url, request, streams):
    import openai

    with openai.AzureOpenAI(azure_endpoint=url, api_key="k", api_version="1") as sdk:
        if streams:
            with sdk.chat.completions.stream(**request) as stream:
                answer = stream.get_final_completion()
        else:
            answer = sdk.chat.completions.create(**request)
    message = answer.choices[0].message
    return message.content, json.loads(message.tool_calls[0].function.arguments)


def responses(url, request, streams):
    import openai

    with openai.OpenAI(base_url=f"{url}/v1", api_key="k") as sdk:
        answer = sdk.responses.create(**request, stream=streams)
        answer = list(answer)[-1].response if streams else answer
    return answer.output_text, json.loads(answer.output[-1].arguments)


def messages(url, request, streams):
    import anthropic

    with anthropic.Anthropic(base_url=url, api_key="k") as sdk:
        if streams:
            with sdk.messages.stream(**request) as stream:
                answer = stream.get_final_message()
        else:
            answer = sdk.messages.create(**request)
    return answer.content[1].text, answer.content[2].input


def gemini(url, request, streams):
    from google import genai

    config = {"system_instruction": "Be brief.", "tools": request["tools"], "max_output_tokens": 50}
    given = {"model": "m", "contents": request["contents"], "config": config}
    with genai.Client(api_key="k", vertexai=False, http_options={"base_url": url}) as sdk:
        models = sdk.models
        chunks = (
            list(models.generate_content_stream(**given)) if streams else [models.generate_content(**given)]
        )
    parts = [part for chunk in chunks for part in chunk.parts if not part.thought]
    return "".join(part.text or "" for part in parts), parts[-1].function_call.args


def converse(url, request, streams):
    import boto3

    session = boto3.Session(aws_access_key_id="k", aws_secret_access_key="s", region_name="us-east-1")
    with contextlib.closing(session.client("bedrock-runtime", endpoint_url=url)) as sdk:
        if not streams:
            content = sdk.converse(modelId=NOVA, **request)["output"]["message"]["content"]
            return content[1]["text"], content[2]["toolUse"]["input"]
        events = list(sdk.converse_stream(modelId=NOVA, **request)["stream"])
    deltas = [event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event]
    given = "".join(delta["toolUse"]["input"] for delta in deltas if "toolUse" in delta)
    return "".join(delta.get("text", "") for delta in deltas), json.loads(given)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("ask", [chat, responses, messages, gemini, converse])
def test_an_sdk_takes_back_the_answer_that_we_put_together(server, monkeypatch, ask, streams):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    api = ask.__name__
    sample = SAMPLES[api]
    asked, answer = read_request(api, sample.path, sample.request), read_response(api, sample.stream)
    longer = sample.request | {asked.conversation_key: asked.entries + answer.entries}
    assert ask(server.url, longer, streams) == (answer.text, ROME)
    (sent,) = server.requests
    assert (sent.api, sent.streams, sent.model) == (api, streams, NOVA if api == "converse" else "m")
    assert sent.system_items() + sent.items() == asked.system_items() + asked.items() + answer.items()
    assert ([tool.name for tool in sent.tools], sent.max_output) == (["weather"], 50)


def test_the_sdks_requests_for_embeddings_are_recognised(server):
    import openai
    from google import genai

    with openai.OpenAI(base_url=server.url, api_key="k") as sdk:
        assert sdk.embeddings.create(model="a", input="Hello").usage.prompt_tokens == 30
    with genai.Client(api_key="k", vertexai=False, http_options={"base_url": server.url}) as sdk:
        sdk.models.embed_content(model="b", contents="Hello")
    assert [(sent.api, sent.model) for sent in server.requests] == [("embeddings", "a"), ("embeddings", "b")]
