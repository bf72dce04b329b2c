"""bub, run as `bub run` inside a launcher."""

import json
import re
import secrets
from urllib.parse import urlsplit

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT
from proveout_runner.agents.bub_transcript import BubTranscript
from proveout_runner.agents.coding.adapter import Adapter, Launch, Request

# By itself, bub takes a prompt only as an argument, which is limited to 128 KiB, finds skills only in the
# user's home, passes over a malformed one in silence, and writes its tape only when a turn has ended.
_LAUNCHER = """\
import json, os, pathlib, sys

session, skills_folder = sys.argv[1:]
prompt = sys.stdin.buffer.read().decode()
records = open(os.dup(1), "w")
os.dup2(2, 1)

import skills
from bub.__main__ import app
from bub.skills import discover_skills
from bub.store import ForkTapeStore

loaded = {skill.name for skill in discover_skills(pathlib.Path(), skill_dirs=[pathlib.Path(skills_folder)])}
for name in sorted(set(os.listdir(skills_folder)) - loaded):
    needs = "YAML front matter with the folder's name, in lower case with hyphens, a description"
    needs += " of up to 1024 characters, and only strings in its metadata"
    print(f"cannot load the skill {name}: SKILL.md needs {needs}", file=sys.stderr, flush=True)

skills.__path__ = [skills_folder, *skills.__path__]
append, main_tape = ForkTapeStore.append, None


def tell(kind, payload):
    print(json.dumps({"kind": kind, "payload": payload}, default=str), file=records, flush=True)


async def append_and_tell(store, tape, entry):
    global main_tape
    await append(store, tape, entry)
    if main_tape is None and entry.payload.get("name") == "loop.start":
        main_tape = tape
        tell("session", {"id": session})
    if tape == main_tape and entry.kind != "system":
        tell(entry.kind, entry.payload)


ForkTapeStore.append = append_and_tell
app(["run", "--session-id", session, "--", prompt], prog_name="bub")
"""
_VENDORS = ("openai", "anthropic")


class Bub(Adapter):
    program = "bub"
    package = "bub"
    least_python = (3, 12)
    transcript = BubTranscript
    options = ("effort", "skills")
    needs_model = True
    sessions = "tapes"
    complaint = re.compile(r"^cannot load the skill (?P<skill>\S+): .*")

    def launch(self, request: Request) -> Launch:
        if not request.python:
            message = N_(
                "{path} is no Python script. Give the `bub` in a Python environment's bin as binary=."
            )
            raise Fault(
                "agent-unusable", message.format(path=request.program), scope=FAILURE_SCOPE_EXPERIMENT
            )
        prefix, _colon, rest = request.model.partition(":")
        model = rest if prefix in _VENDORS else request.model
        env = {
            "BUB_HOME": request.home,
            "BUB_MODEL": f"{request.vendor}:{model}",
            "BUB_API_BASE": request.origin + ("/v1" if request.vendor == "openai" else ""),
            "BUB_API_KEY": request.token,
            # A prompt that starts with the prefix, by default a comma, would be run as a command.
            "BUB_COMMAND_PREFIX": f",{secrets.token_hex(8)},",
        }
        if request.effort:
            env["BUB_COMPLETION_ARGS"] = json.dumps({"reasoning_effort": request.effort})
        launcher = f"{request.home}/launch.py"
        return Launch(
            [
                request.python,
                "-P",
                launcher,
                request.session or secrets.token_hex(8),
                f"{request.home}/skills",
            ],
            env=env,
            stdin=request.message,
            files={launcher: _LAUNCHER},
        )

    def vendor(self, model: str, base_url: str) -> str:
        if (prefix := model.partition(":")[0]) in _VENDORS:
            return prefix
        is_openai_style = urlsplit(base_url).path.rstrip("/").endswith("/v1")
        return "anthropic" if model.startswith("claude") and not is_openai_style else "openai"
