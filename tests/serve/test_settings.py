"""What a service and its clients make of their settings. Nothing here opens a connection."""

import pytest

from proveout._project.root import load_project
from proveout_common.rpc.faults import Fault
from proveout_common.rpc.peer import find_peer
from proveout_common.rpc.variables import tokens
from proveout_common.serving.allowances import Allowances
from proveout_common.serving.process import read_settings
from proveout_protos.model_pb2 import SandboxSettings
from proveout_runner.agents.registry import CONTAINED_KINDS, POSTED_KINDS
from proveout_runner.model.agent_spec import _KINDS
from proveout_sandbox.confinement import VETTED_FIELDS
from tests.support.served import TOKEN


@pytest.mark.parametrize("listen", ["0.0.0.0:0", "[::]:0", "192.0.2.1:7701", "judge.test:7701"])
def test_an_address_beyond_loopback_needs_a_token(listen):
    with pytest.raises(Fault, match="Set PROVEOUT_TOKEN"):
        read_settings("judge", {"PROVEOUT_LISTEN": listen, "PROVEOUT_TOKEN": " ,"})
    assert read_settings("judge", {"PROVEOUT_LISTEN": listen, "PROVEOUT_TOKEN": TOKEN}).tokens == [TOKEN]


def test_by_default_each_service_has_its_own_loopback_port(tmp_path):
    environ = {"HOME": str(tmp_path)}
    places = [str(read_settings(service, environ).listen) for service in ("runner", "sandbox", "judge")]
    assert places == ["127.0.0.1:7701", "127.0.0.1:7702", "127.0.0.1:7703"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PROVEOUT_LISTEN", "7701"),
        ("PROVEOUT_HTTP_LISTEN", "127.0.0.1:99999"),
        ("PROVEOUT_TOKEN", "hunter2"),
        ("PROVEOUT_TOKEN_FILE", "/no/such/hunter2"),
        ("PROVEOUT_TOKEN_FILE", "/dev/null"),
        ("PROVEOUT_TLS_KEY", "/dev/zero"),
        ("PROVEOUT_DRAIN_SECONDS", "nan"),
        ("PROVEOUT_MAX_MESSAGE_MB", "0"),
        ("PROVEOUT_LOG_LEVEL", "loud"),
        ("PROVEOUT_ALLOW_PATHS", "agents"),
        ("PROVEOUT_ALLOW_ENDPOINTS", "http://user:hunter2@model.test/v1"),
    ],
)
def test_a_wrong_setting_is_named_and_no_secret_is_shown(name, value, tmp_path):
    with pytest.raises(Fault, match=name) as refused:
        read_settings("judge", {"HOME": str(tmp_path), name: value})
        Allowances("judge", {name: value})
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_reads_alike_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "tokens").write_bytes(f"{TOKEN} \r\n\r\n{TOKEN}-old\r\n".encode(encoding))
    environ = {"PROVEOUT_TOKEN_FILE": str(tmp_path / "tokens"), "PROVEOUT_JUDGE_TOKEN": f"{TOKEN}-judge"}
    assert tokens(environ, "sandbox") == [TOKEN, f"{TOKEN}-old"]
    assert tokens(environ, "judge") == [f"{TOKEN}-judge"]


def test_the_environment_comes_before_the_projects_addresses(project, monkeypatch):
    lines = ['runner = "r:1"', 'sandbox = ["a:1", "grpcs://[::1]:2"]', 'judge = "j:3"']
    project.write("proveout.toml", "\n".join(["[services]", *lines]))
    monkeypatch.setenv("PROVEOUT_RUNNER_ADDRESS", "")
    monkeypatch.setenv("PROVEOUT_JUDGE_ADDRESS", "k:4, l:5")
    environ = load_project(project.root).environ
    found = [find_peer(service, environ) for service in ("runner", "sandbox", "judge")]
    assert [peer and str(peer) for peer in found] == [None, "a:1, grpcs://[::1]:2", "k:4, l:5"]


def test_a_wrong_address_in_the_project_is_reported_with_its_line(project):
    project.write("proveout.toml", '[services]\n\njudge = "https://judge.test"')
    with pytest.raises(Fault, match="host:port") as refused:
        load_project(project.root)
    assert refused.value.error.source.line == 3


LISTED = {"PROVEOUT_ALLOW_ENDPOINTS": "https://proxy.test/team/v1 TEAM_KEY, http://llama.test:8080"}


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        ("https://proxy.test/team/v1", "TEAM_KEY"),
        ("https://PROXY.test:443/team/v1/chat/completions", "TEAM_KEY"),
        ("https://proxy.test/team/v1/", ""),
        ("http://llama.test:8080/v1", ""),
        ("https://api.openai.com/v1", "OPENAI_API_KEY"),
        ("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
        ("https://generativelanguage.googleapis.com", "GEMINI_API_KEY"),
    ],
)
def test_a_listed_endpoint_and_a_vendors_own_are_allowed(url, variable):
    Allowances("judge", LISTED).check_endpoint(url, variable)


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        ("https://proxy.test/team/v1", "OPENAI_API_KEY"),
        ("http://llama.test:8080/v1", "TEAM_KEY"),
        ("http://llama.test:8081/v1", ""),
        ("http://proxy.test/team/v1", "TEAM_KEY"),
        ("https://proxy.test.other.test/team/v1", "TEAM_KEY"),
        ("https://proxy.test@other.test/team/v1", "TEAM_KEY"),
        ("https://proxy.test\\@other.test/team/v1", "TEAM_KEY"),
        ("https://proxy.test/team/v10", "TEAM_KEY"),
        ("https://proxy.test/team/v1/../../other", "TEAM_KEY"),
        ("https://proxy.test/team/v1/%2e%2e/other", "TEAM_KEY"),
        ("https://proxy.test/team/v1/..;/other", "TEAM_KEY"),
        ("https://proxy.test/team/v1?to=other.test", "TEAM_KEY"),
        ("http://api.openai.com/v1", "OPENAI_API_KEY"),
        ("https://api.openai.com/v1", "GEMINI_API_KEY"),
        ("https://any.openai.azure.com", "AZURE_OPENAI_API_KEY"),
        ("https://api.openai.com/v1", "PROVEOUT_TOKEN"),
    ],
)
def test_an_endpoint_that_only_looks_listed_is_refused(url, variable):
    with pytest.raises(Fault, match="PROVEOUT_ALLOW_ENDPOINTS"):
        Allowances("judge", LISTED).check_endpoint(url, variable)


def test_a_vendors_key_follows_the_operators_base_url():
    allowances = Allowances("sandbox", {"OPENAI_BASE_URL": "http://proxy.test/v1"})
    allowances.check_endpoint("http://proxy.test/v1", "OPENAI_API_KEY")
    with pytest.raises(Fault):
        allowances.check_endpoint("https://api.openai.com/v1", "OPENAI_API_KEY")


def test_every_sandbox_setting_and_kind_of_agent_has_been_vetted_for_other_hosts():
    """A new one is refused until it is listed, with a check if it names a path, a URL or a variable."""
    assert set(SandboxSettings.DESCRIPTOR.fields_by_name) == VETTED_FIELDS
    assert set(_KINDS) == CONTAINED_KINDS | POSTED_KINDS
