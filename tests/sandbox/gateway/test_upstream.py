"""Which key goes to which server. Nothing here makes a connection."""

import pytest

from proveout_common.model_apis.client import Client
from proveout_common.model_apis.upstream import resolve, upstream_for
from proveout_common.rpc.faults import Fault
from proveout_common.serving.allowances import Allowances
from proveout_protos import sandbox_pb2 as pb
from proveout_protos.agents_pb2 import ChatOptions
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, JudgeSettings, SandboxSettings, Upstream
from tests.support.brokers import fault_of

MINE, OTHER = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"
ENVIRON = {
    "OPENAI_BASE_URL": MINE,
    "OPENAI_API_KEY": "openai-key",
    "ANTHROPIC_BASE_URL": "http://127.0.0.1:3",
    "ANTHROPIC_API_KEY": "anthropic-key\n",
    "OWN_KEY": "own-key",
    "SPOILT": "a\nb",
}


@pytest.mark.parametrize(
    ("settings", "address", "key"),
    [
        ({"vendor": "openai"}, MINE, "openai-key"),
        ({"api_key_env": "ANTHROPIC_API_KEY"}, "http://127.0.0.1:3", "anthropic-key"),
        ({"vendor": "openai", "api_key_env": "OWN_KEY"}, MINE, "own-key"),
        ({"base_url": MINE + "/"}, MINE, "openai-key"),
        ({"vendor": "openai", "base_url": OTHER}, OTHER, ""),
        ({"vendor": "anthropic", "base_url": MINE}, MINE, ""),
        ({"base_url": "https://127.0.0.1:1/v1"}, "https://127.0.0.1:1/v1", ""),
        ({"base_url": OTHER + "?key=1", "api_key_env": "OPENAI_API_KEY"}, OTHER, "openai-key"),
    ],
)
def test_a_vendors_key_goes_only_where_the_user_has_pointed_it(settings, address, key):
    destination = resolve(Upstream(**settings), ENVIRON)
    assert (destination.address, destination.key) == (address, key)
    assert not key or key not in repr(destination)


@pytest.mark.parametrize(
    ("environ", "settings", "address", "key"),
    [
        ({"OPENAI_API_BASE": MINE}, {}, MINE, "openai-key"),
        ({"OPENAI_API_BASE": OTHER, "OPENAI_BASE_URL": MINE}, {}, MINE, "openai-key"),
        (
            {"OPENAI_BASE_URL": MINE},
            {"model": "claude-x", "api_key_env": "OPENAI_API_KEY"},
            MINE,
            "openai-key",
        ),
        (
            {"OPENAI_BASE_URL": MINE},
            {"base_url": "https://api.openai.com/v1"},
            "https://api.openai.com/v1",
            "",
        ),
        (
            {"OPENAI_BASE_URL": "http://a.test/a/v1"},
            {"base_url": "http://a.test/b/v1"},
            "http://a.test/b/v1",
            "",
        ),
        ({"OPENAI_BASE_URL": "http://a.test/a/v1"}, {"base_url": "http://a.test/ab"}, "http://a.test/ab", ""),
    ],
)
def test_a_proxys_key_reaches_only_that_proxy(environ, settings, address, key):
    destination = resolve(
        upstream_for(**{"model": "m"} | settings), environ | {"OPENAI_API_KEY": "openai-key"}
    )
    assert (destination.address, destination.key) == (address, key)


@pytest.mark.parametrize(
    ("base", "chat", "messages"),
    [
        ("", "/v1/chat/completions", "/v1/messages"),
        ("/v1/", "/v1/chat/completions", "/v1/messages"),
        ("/api/v4", "/api/v4/chat/completions", "/api/v4/v1/messages"),
    ],
)
def test_a_base_url_means_what_it_does_to_each_vendors_sdk(base, chat, messages):
    destination = resolve(Upstream(base_url=f"http://127.0.0.1:2{base}"), ENVIRON)
    assert destination.url("/chat/completions", "", anthropic=False) == f"http://127.0.0.1:2{chat}"
    assert destination.url("/messages", "", anthropic=True) == f"http://127.0.0.1:2{messages}"


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ({"base_url": MINE, "api_key_env": "UNSET_KEY"}, "model-key-missing", "UNSET_KEY is not set"),
        ({"base_url": MINE, "api_key_env": "SPOILT"}, "model-key-rejected", "line break"),
        ({"base_url": MINE, "api_key_env": "sk-secret-1234"}, "invalid-upstream", "not the key itself"),
        ({"base_url": "http://me:secret@127.0.0.1:1"}, "invalid-upstream", "holds a password"),
        ({"base_url": "127.0.0.1:1"}, "invalid-upstream", "not a URL"),
        ({"api_key_env": "OWN_KEY"}, "invalid-upstream", "Give base_url"),
        ({"vendor": "anthropic", "api_key_env": "OPENAI_API_KEY"}, "invalid-upstream", "which it is not for"),
        ({"vendor": "acme"}, "invalid-upstream", "is unknown"),
    ],
)
def test_settings_that_no_request_could_succeed_with_halt(settings, code, words):
    with pytest.raises(Fault, match=words) as raised:
        resolve(Upstream(**settings), ENVIRON)
    assert raised.value.code == code and "secret" not in str(raised.value)
    assert raised.value.error.failure_class.scope == FAILURE_SCOPE_EXPERIMENT


async def test_a_missing_key_is_found_before_any_sandbox_is_made_but_not_in_a_dry_run(broker):
    upstream = Upstream(base_url=MINE, api_key_env="UNSET_KEY")
    request = pb.PrepareRequest(
        settings=SandboxSettings(provider="local", allow_unisolated=True), upstream=upstream
    )
    assert (await fault_of(broker.stub.Prepare(request))).code == "model-key-missing"
    request.dry_run = True
    assert (await broker.stub.Prepare(request)).image_id


KEYS = {
    "GEMINI_API_KEY": "g",
    "AZURE_OPENAI_API_KEY": "z",
    "AWS_BEARER_TOKEN_BEDROCK": "b",
    "OPENAI_API_KEY": "o",
}
GOOGLE, RESOURCE = "https://generativelanguage.googleapis.com", "https://mine.openai.azure.com"
OREGON = "https://bedrock-runtime.us-west-2.amazonaws.com"


@pytest.mark.parametrize(
    ("settings", "environ", "url", "key"),
    [
        ({"api": "gemini"}, {}, f"{GOOGLE}/v1beta/models/a%2Fm:generateContent", "g"),
        ({"api": "gemini", "base_url": MINE}, {}, f"{MINE}/models/a%2Fm:generateContent", ""),
        (
            {"api": "azure"},
            {"AZURE_OPENAI_ENDPOINT": RESOURCE + "/"},
            f"{RESOURCE}/openai/v1/chat/completions",
            "z",
        ),
        ({"api": "azure-responses", "base_url": RESOURCE}, {}, f"{RESOURCE}/openai/v1/responses", "z"),
        (
            {"api": "azure", "base_url": f"{RESOURCE}/openai/deployments/d?api-version=1"},
            {"AZURE_OPENAI_ENDPOINT": "https://other.openai.azure.com"},
            f"{RESOURCE}/openai/deployments/d/chat/completions?api-version=1",
            "",
        ),
        (
            {"api": "azure", "base_url": f"{RESOURCE}.test"},
            {},
            f"{RESOURCE}.test/openai/v1/chat/completions",
            "",
        ),
        ({"api": "bedrock"}, {"AWS_REGION": "us-west-2"}, f"{OREGON}/model/a%2Fm/converse", "b"),
        ({"api": "bedrock", "base_url": OREGON}, {}, f"{OREGON}/model/a%2Fm/converse", "b"),
        (
            {"api": "bedrock", "base_url": OTHER},
            {"AWS_REGION": "us-west-2"},
            f"{OTHER}/model/a%2Fm/converse",
            "",
        ),
        ({"api": "responses"}, {}, "https://api.openai.com/v1/responses", "o"),
        ({"api_key_env": "GEMINI_API_KEY"}, {"OPENAI_BASE_URL": MINE}, f"{MINE}/chat/completions", "g"),
    ],
)
def test_each_vendors_usual_key_goes_only_to_its_own_url(settings, environ, url, key):
    client = Client.of("a/m", ChatOptions(**settings), KEYS | environ)
    assert (client.url, client.destination.key, client.destination.signer) == (url, key, None)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"api": "azure"}, "Set AZURE_OPENAI_ENDPOINT"),
        ({"api": "bedrock"}, "Set AWS_REGION"),
        ({"api": "gemini", "api_key_env": "OPENAI_API_KEY"}, "which it is not for"),
        ({"api_key_env": "GEMINI_API_KEY"}, "which it is not for"),
        ({"api": "bedrock", "base_url": MINE, "api_key_env": "AWS_ACCESS_KEY_ID"}, "needs a region"),
    ],
)
def test_a_vendor_with_no_address_or_with_anothers_key_is_refused(settings, words):
    with pytest.raises(Fault, match=words):
        Client.of("m", ChatOptions(**settings), KEYS)


def test_a_service_signs_with_its_hosts_aws_credentials_only_where_its_operator_lists_them():
    environ, settings = {"AWS_REGION": "us-west-2"}, JudgeSettings(model="m", api="bedrock")
    with pytest.raises(Fault, match=f'add "{OREGON} AWS_ACCESS_KEY_ID"'):
        Client.of("m", settings, environ, Allowances("judge", environ))
    environ["PROVEOUT_ALLOW_ENDPOINTS"] = f"{OREGON} AWS_ACCESS_KEY_ID"
    assert (
        Client.of("m", settings, environ, Allowances("judge", environ)).destination.signer.region
        == "us-west-2"
    )
