"""proveout.toml, or .env if the first byte is odd."""

from fuzz.inputs import saved, scratch
from proveout._project.root import load_project
from proveout_common.rpc.faults import Fault

PARSERS = [
    "proveout._project.settings",
    "proveout._project.root",
    "proveout._project.arguments",
    "proveout._project.arguments",
]

_TOML = """\
timeout = 600
max_concurrency = 10
results = "~/store"
reporters = ["a.b:C"]
[judge]
model = "m"
base_url = "https://example.com/v1"
api = "openai"
[prices."m.1"]
input = 1.5
[ledger]
exclude = ["*.log"]
default_excludes = false
[tracing]
listen = "127.0.0.1:4318"
[services]
judge = ["grpcs://judge:7703", "[::1]:1"]
"""
_DOTENV = """# keys\nA=1\nexport B="two\\n${A}" # why\nC='${B:-x}\ny'\nD\n"""


def seeds() -> list[bytes]:
    return [b"\0" + _TOML.encode(), b"\1" + _DOTENV.encode(), b"\1" + _DOTENV.encode("utf-16")]


def check(data: bytes) -> None:
    name, other = (".env", "proveout.toml") if sum(data[:1]) % 2 else ("proveout.toml", ".env")
    saved(f"project/{name}", data[1:])
    saved(f"project/{other}", b"")
    try:
        project = load_project(scratch() / "project")
    except Fault as fault:
        assert (fault.error.code, fault.error.source.file) == ("config-invalid", name)
        return
    # A process can be started with them.
    assert all(
        name and "=" not in name and "\0" not in name + value for name, value in project.environ.items()
    )
