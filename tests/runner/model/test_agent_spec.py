"""An agent's options keep, across the wire, the shape that stored fingerprints were made from."""

import pytest

from proveout import agents
from proveout_protos.agents_pb2 import AgentSpec
from proveout_runner.agents.registry import CONTAINED_KINDS, POSTED_KINDS
from proveout_runner.model.agent_spec import kind_of, option_values

SERVERS = {
    "z": {"command": "x", "args": [], "env": {}},
    "y": {"command": "x"},
    "x": {"command": "x", "args": ["é", ""], "env": {"K": "v"}},
    "w": {"url": "http://localhost/a", "headers": {}},
    "v": {"url": "http://localhost/b", "headers": {"A": "b"}},
}
UPSTREAM = {"base_url": "http://localhost/v1", "api_key_env": "KEY"}


def received(agent):
    return AgentSpec.FromString(AgentSpec(**{agent.kind: agent.options}).SerializeToString())


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("command", {"argv": ["cat"], "env": {}}),
        ("command", {"argv": ["a", ""], "env": {"B": "é", "A": ""}, **UPSTREAM}),
        ("acp", {"argv": ["a"]}),
        ("acp", {"argv": ["a"], "env": {"A": "1"}, "mcp_servers": SERVERS, "auth_method": "m", **UPSTREAM}),
        (
            "http",
            {"url": "http://localhost", "api_key_env": "K", "api_key_header": "k", "headers": {"A": "b"}},
        ),
        ("chat", {}),
        ("chat", {"api": "openai", "system": "é", "parameters": {"a": [1.5, None, 2**70]}, **UPSTREAM}),
        ("claude_code", {}),
        ("codex", {"effort": "high", "env": {"A": "1"}, "mcp_servers": SERVERS, **UPSTREAM}),
    ],
)
def test_options_are_digested_as_the_user_gave_them(kind, options):
    spec = received(getattr(agents, kind)(**options))
    assert (kind_of(spec), option_values(spec)) == (kind, options)


def test_empty_options_are_left_out():
    assert option_values(received(agents.chat(parameters={}, headers={}))) == {}
    assert option_values(received(agents.codex(env={}, mcp_servers={}))) == {}


def test_mcp_servers_keep_their_order():
    assert list(option_values(received(agents.codex(mcp_servers=SERVERS)))["mcp_servers"]) == list(SERVERS)


def test_every_kind_of_the_proto_has_a_function_in_the_sdk_and_a_place_in_the_registry():
    kinds = {field.name for field in AgentSpec.DESCRIPTOR.oneofs_by_name["kind"].fields}
    assert kinds == CONTAINED_KINDS | POSTED_KINDS == {"function", *agents.__all__}
