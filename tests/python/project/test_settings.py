"""The root, proveout.toml and .env."""

import subprocess
import sys

import pytest

from proveout._project.root import load_project
from proveout_common.rpc.faults import Fault
from proveout_protos.model_pb2 import Price
from proveout_protos.runner_pb2 import ProjectSettings
from tests.support.checkouts import place

CONFIG = """timeout = 30
max_concurrency = 4
results = "résultats"
reporters = ["hooks:Slack"]
keep_sandbox_for = 60

[judge]
model = "small"
base_url = "http://127.0.0.1:1/v1"

[prices."m-1.5"]
input = 0
output = 5.0

[ledger]
exclude = ["build"]
default_excludes = false

[tracing]
listen = "127.0.0.1:4318"
"""


def refusal(checkout, name, content):
    with pytest.raises(Fault) as raised:
        load_project(checkout.write({name: content}).root)
    return raised.value.error


@pytest.mark.parametrize("name", ["proveout.toml", ".env"])
def test_the_encoding_of_settings_is_not_guessed(checkout, name):
    checkout.write({"proveout.toml": ""})
    error = refusal(checkout, name, '\nresults="Łódź"\n'.encode("cp1250"))
    assert (error.source.file, error.source.line) == (name, 2)
    assert "Save the file as UTF-8" in error.message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_setting_is_read_however_the_file_was_saved(checkout, encoding, newline):
    project = load_project(
        checkout.write({"proveout.toml": CONFIG.replace("\n", newline).encode(encoding)}).root
    )
    assert project.results == str(checkout.root / "résultats")
    assert project.settings == ProjectSettings(
        timeout=30,
        max_concurrency=4,
        reporters=["hooks:Slack"],
        keep_sandbox_for=60,
        judge={"model": "small", "base_url": "http://127.0.0.1:1/v1"},
        prices={"m-1.5": Price(input=0, output=5)},
        ledger_exclude=["build"],
        ledger_no_default_excludes=True,
        otlp_listen="127.0.0.1:4318",
    )


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        ("# timout = 1\ntimout = 5", 2, "Did you mean 'timeout'?"),
        ("#\n[judg]\nmodel = 'm'", 2, "Did you mean 'judge'?"),
        ("[judge]\nmodel = 'modle = 1'\nmodle = 'm'", 3, "Did you mean 'model'?"),
        ("timeout = 5\n[judge]\ntimeout = -1", 3, "judge.timeout must be a number above 0"),
        ("[prices.a]\ninput = 1\n[prices.b]\ninput = -1", 4, "prices.b.input must be a number, 0 or more"),
        ("[prices.gpt-4.1]\ninput = 1", 1, '[prices."gpt-4.1"]'),
        ("[ledger]\nmax_concurrency = 2", 2, "above the first [table]"),
        ("base_url = 'http://a'", 1, "under a line [judge]"),
        ("judge = 'm'", 1, "must be a table"),
        ("judge = { api = 'other' }", 1, '"openai", "responses", "anthropic"'),
        ("timeout = '5'", 1, "but it is '5'"),
        ("timeout = nan", 1, "above 0"),
        ("max_concurrency = true", 1, "whole number"),
        ("max_concurrency = 99999999999", 1, "whole number"),
        ("reporters = ['slack']", 1, "module:name"),
        ("[tracing]\nlisten = '4318'", 2, "a host and a port"),
        ("[judge]\nbase_url = 'localhost:80'", 2, "http://"),
        ("timeout = 1\ntimeout = 2\n", 2, "not valid TOML"),
        ("timeout = 1\nresults = 'open", 2, "not valid TOML"),
        ("a = " + "[" * 5000, 1, "not valid TOML"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_setting_is_refused_with_its_line(checkout, content, line, words):
    error = refusal(checkout, "proveout.toml", content)
    assert place(error) == f"proveout.toml:{line}"
    assert words in error.message


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("proveout.toml", "[judge]\napi_key_env = 'sk-secret'"),
        ("proveout.toml", "[judge]\napi_key = 'sk-secret'"),
        (".env", "A=1\nKEY='sk-secret\n"),
    ],
)
def test_a_key_in_the_wrong_place_is_not_printed(checkout, name, content):
    error = refusal(checkout, name, content)
    assert place(error) == f"{name}:2"
    assert "sk-secret" not in str(error)


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        ("```toml\ntimeout = 1\n```\n", 1, "code fence"),
        ("# Mine\ntimeout =\xa01\n", 2, "no-break"),
        ("[judge]\nmodel = “small”\n", 2, "curly quotes"),
    ],
)
def test_what_pasting_left_is_named(checkout, content, line, words):
    error = refusal(checkout, "proveout.toml", content)
    assert place(error) == f"proveout.toml:{line}" and words in error.message


def test_the_root_is_marked_by_the_config_then_by_the_folders_then_by_nothing(checkout):
    start = checkout.write({"inner/deep/file": ""}).root / "inner" / "deep"
    assert load_project(start).root == start
    checkout.write({"inner/evals/a.py": ""})
    assert load_project(start).root == start.parent
    checkout.write({"proveout.toml": ""})
    assert load_project(start).root == checkout.root


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_environment_wins_over_dotenv(checkout, monkeypatch, encoding):
    monkeypatch.setenv("BOTH", "outer")
    text = 'FIRST=é\r\n\r\n# Note\r\nexport BOTH=inner\r\nBARE\r\nJOINED="${BOTH} ${FIRST}"\r\n'
    environ = load_project(checkout.write({"proveout.toml": "", ".env": text.encode(encoding)}).root).environ
    assert [environ.get(name) for name in ("FIRST", "BOTH", "BARE", "JOINED")] == [
        "é",
        "outer",
        None,
        "outer é",
    ]


def test_a_sound_project_loads_without_the_slow_libraries(checkout):
    script = (
        "import pathlib, sys; from proveout._project.root import load_project; load_project(pathlib.Path());"
        "print({'grpc', 'dotenv', 'yaml', 'asyncio'} & set(sys.modules))"
    )
    checkout.write({"proveout.toml": CONFIG})
    assert subprocess.check_output([sys.executable, "-c", script], cwd=checkout.root) == b"set()\n"
