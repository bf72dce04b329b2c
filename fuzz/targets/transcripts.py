"""What Codex, Claude Code and bub print. The first byte chooses the agent."""

import json
import math
import shlex
from collections.abc import Iterable

from fuzz.inputs import CHECKOUT, pieces
from proveout_protos.model_pb2 import Reply
from proveout_runner.agents.coding.bub import BubTranscript
from proveout_runner.agents.coding.claude_code import ClaudeCodeTranscript
from proveout_runner.agents.coding.codex import CodexTranscript, join, unwrapped
from proveout_runner.agents.coding.transcript import ModelCall, Reader, Transcript

_AGENTS = {"codex": CodexTranscript, "claude": ClaudeCodeTranscript, "bub": BubTranscript}
PARSERS = [kind.__module__ for kind in (Reader, Transcript, join, *_AGENTS.values())]

_CALLS = [
    ModelCall("a", "exec_command", {"cmd": "echo hello"}),
    ModelCall("b", "apply_patch", "*** Begin Patch\n*** Add File: hello.txt\n"),
    ModelCall("c", "mcp__docs__find", {"q": 1}),
    ModelCall("d", "shell", {"command": ["bash", "-lc", "ls"]}),
]
# What no capture has.
_CODEX_TOOLS = b"""\
{"type":"item.completed","item":{"id":"1","type":"mcp_tool_call","server":"docs","tool":"find","arguments":{"q":1}}}
{"type":"item.completed","item":{"id":"2","type":"collab_tool_call","tool":"spawn_agent","prompt":"go"}}
{"type":"item.completed","item":{"id":"3","type":"web_search","query":"q"}}
{"payload":{"type":"function_call_output","call_id":"d","output":"Chunk ID: 1"}}
"""


def seeds() -> list[bytes]:
    captures = [
        bytes([number]) + file.read_bytes()
        for number, agent in enumerate(_AGENTS)
        for file in sorted((CHECKOUT / "tests/runner/agents/coding/captures" / agent).glob("*.jsonl"))
    ]
    return [*captures, b"\0" + _CODEX_TOOLS]


def check(data: bytes) -> None:
    kind, output = list(_AGENTS.values())[sum(data[:1]) % len(_AGENTS)], data[1:]
    reply = _turn(kind(), [output], output)
    assert reply == _turn(kind(), pieces(output), output)
    assert math.isfinite(reply.cost) and reply.cost >= 0
    for event in reply.events:
        json.loads(event.input_json or "null"), json.loads(event.output_json or "null")
    command = output[-100:].decode("utf-8", "replace")
    assert unwrapped(shlex.join(["bash", "-lc", command])) == command


def _turn(transcript: Transcript, arriving: Iterable[bytes], session: bytes) -> Reply:
    """As the runner reads one."""
    reader = Reader(transcript, lambda _: None)
    for piece in arriving:
        reader.feed(piece)
    reader.end_line()
    if transcript.wants_session(_CALLS):
        transcript.read_session(session)
    transcript.reconcile(_CALLS, whole=not reader.unread)
    # These go into commands and errors, which are protos.
    "".join([transcript.session, transcript.error, *transcript.missing_servers.values()]).encode()
    return transcript.reply()
