"""bub: how to start `bub run` inside a launcher, and how to read the entries of its tape."""

import json
import re
import secrets
from typing import Any, Self
from urllib.parse import urlsplit

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT
from proveout_runner.agents.coding.adapter import Adapter, Launch, Request
from proveout_runner.agents.coding.transcript import Transcript, parse_arguments

_HTTP_STATUS = re.compile(r"Error code: (\d{3})\b")
_FAILURE_KEYS = {"kind", "message"}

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


class BubTranscript(Transcript):
    def __init__(self, earlier: Self | None = None) -> None:
        super().__init__(earlier)
        # Results have no ids: they come in the order of these calls, each an id, a name and an input.
        self._waiting: list[tuple[str, str, Any]] = []

    def read(self, record: Any) -> None:
        payload = record["payload"]
        match record["kind"]:
            case "session":
                self.session = str(payload["id"])
            case "message":
                if payload["role"] == "assistant":
                    self.say(payload["content"])
            case "tool_call":
                self._read_calls(payload)
            case "tool_result":
                self._read_results(payload["results"])
            case "event":
                self._read_event(payload["name"], payload["data"])
            case "error":
                self.add("error", text=payload["message"])
            case "anchor":
                if payload["name"] != "session/start":
                    self.add("compaction", text=payload["name"])
            case other if other != "system":
                raise ValueError(other)

    def _read_calls(self, payload: dict[str, Any]) -> None:
        self.say(payload.get("content"))
        self._waiting = []
        for made in payload["calls"]:
            call_id, name = made["id"], made["function"]["name"]
            input = parse_arguments(made["function"]["arguments"])
            self.call(call_id, name, input)
            self._waiting.append((call_id, name, input))
            if name == "subagent":
                self.add("subagent.called", call_id=call_id, name=name, input=input)

    def _read_results(self, results: list[Any]) -> None:
        waiting, self._waiting = self._waiting, []
        for (call_id, name, input), output in zip(waiting, results, strict=True):
            failed = isinstance(output, dict) and output.keys() >= _FAILURE_KEYS
            self.result(call_id, output, failed=failed)
            if name == "subagent":
                status = "failed" if failed else "completed"
                self.add("subagent.completed", call_id=call_id, name=name, output=output, status=status)
            elif (
                name == "skill"
                and not failed
                and input.get("name")
                and "no such skill" not in str(output)[:80]
            ):
                self.add("skill.loaded", name=input["name"])

    def _read_event(self, name: str, data: dict[str, Any]) -> None:
        if name == "run" and data.get("usage"):
            self.count_chat_usage(data["usage"])
        elif name == "loop.step" and data["status"] == "error":
            self.error = str(data["error"])
            status = _HTTP_STATUS.search(self.error)
            self.http_status = int(status[1]) if status else None
            self.add("error", text=self.error)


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
