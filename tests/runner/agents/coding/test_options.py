"""Prompts, effort, skills and MCP servers reach the real agents."""

import contextlib
import json

import pytest

from proveout.testing import ModelServer, Say, ToolCall
from tests.support.coding_agents import AGENTS, events_of, new_project, write_experiment
from tests.support.gateways import KEY

pytestmark = pytest.mark.agents

# Longer than an argument may be, and with what a shell or the agent could take for its own.
TAIL = " --help $(touch oops) 'é' \"雪\"\n" + "word " * 30_000 + "end"
PROMPTS = {"codex": f"-{TAIL}", "claude_code": f"/clear{TAIL}", "bub": f",echo{TAIL}"}
SECRET = "mcp-secret-0123456789"
SKILL = "---\nname: haiku\ndescription: Writes haiku about builds.\n---\nCount five, seven, five.\n"
BEARER = "bearer-secret-0123456789"
# It speaks on stdio or, given a port, goes on in the background over HTTP.
MCP_SERVER = """
import http.server, json, os, sys

def reply(request, token):
    if "id" not in request:
        return ""
    given = request.get("params") or {}
    results = {
        "initialize": {
            "protocolVersion": given.get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "notes", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "look_up", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "opened with " + token}]},
    }
    unknown = {"error": {"code": -32601, "message": "no such method"}}
    answer = {"result": results[request["method"]]} if request["method"] in results else unknown
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer})

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(405)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        body = reply(request, self.headers["authorization"].removeprefix("Bearer ")).encode()
        self.send_response(200 if body else 202)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

if sys.argv[1:]:
    server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    os.fork() or server.serve_forever()
else:
    for line in sys.stdin:
        if text := reply(json.loads(line), os.environ["NOTES_TOKEN"]):
            print(text, flush=True)
"""
CALLS = {
    "codex": [
        AGENTS["codex"].shell("cat $CODEX_HOME/skills/haiku/SKILL.md"),
        ToolCall("look_up", {"word": "tea"}, namespace="mcp__notes"),
        ToolCall("look_up", {"word": "tea"}, namespace="mcp__web"),
    ],
    "claude_code": [
        ToolCall("Skill", {"skill": "haiku"}),
        ToolCall("mcp__notes__look_up", {"word": "tea"}),
        ToolCall("mcp__web__look_up", {"word": "tea"}),
    ],
    "bub": [ToolCall("skill", {"name": "haiku"})],
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    servers = {}
    with new_project(tmp_path_factory) as project, contextlib.ExitStack() as exits:
        project.write("skills/haiku/SKILL.md", SKILL)
        notes = {"notes": {"command": "python3", "args": ["-c", MCP_SERVER], "env": {"NOTES_TOKEN": SECRET}}}
        # The port is the sandbox's own, since that has no network.
        notes["web"] = {"url": "http://127.0.0.1:8123/mcp", "headers": {"Authorization": f"Bearer {BEARER}"}}
        for kind, calls in CALLS.items():
            project.write(
                f"evals/{kind}.py",
                f"""
                from proveout import evaluation

                @evaluation
                async def ask(t):
                    await t.sandbox.write("/tmp/mcp.py", {MCP_SERVER!r})
                    await t.sandbox.shell("python3 /tmp/mcp.py 8123 >/dev/null 2>&1")
                    await t.send({PROMPTS[kind]!r})
                    t.succeeded()
                """,
            )
            script = [*(Say(tool_calls=[call]) for call in calls), "Done."]
            servers[kind] = server = exits.enter_context(ModelServer(script, api_key=KEY))
            agent = f"effort='low', skills=['skills/haiku'], mcp_servers={None if kind == 'bub' else notes}"
            model = "claude-opus-4-6" if kind == "claude_code" else ""
            write_experiment(
                project, kind, kind, server, agent=agent, model=model, settings=f"evals='{kind}'"
            )
        run = project.finish(project.start("run", "--json"), timeout=280)
        assert run.code == 0 and not run.warnings, run
        yield {kind: (project.show(run.attempt(f"{kind}/ask")), servers[kind]) for kind in CALLS}


@pytest.mark.parametrize("kind", AGENTS)
def test_a_long_and_awkward_prompt_reaches_the_model_as_it_is(outcomes, kind):
    shown, server = outcomes[kind]
    assert server.requests[0].prompt.endswith(PROMPTS[kind]) and shown["files"] == []


@pytest.mark.parametrize("kind", AGENTS)
def test_the_effort_is_asked_for(outcomes, kind):
    body = outcomes[kind][1].requests[0].body
    settings = body.get("reasoning") or body.get("output_config") or {"effort": body.get("reasoning_effort")}
    assert settings["effort"] == "low"


@pytest.mark.parametrize("kind", AGENTS)
def test_a_skill_is_offered_and_its_loading_is_an_event(outcomes, kind):
    shown, server = outcomes[kind]
    assert "Writes haiku about builds." in json.dumps(server.requests[0].body)
    assert "Count five, seven, five." in json.dumps(server.requests[-1].body)
    assert [event["name"] for event in events_of(shown, "skill.loaded")] == ["haiku"]


@pytest.mark.parametrize("kind", ["codex", "claude_code"])
@pytest.mark.parametrize(("name", "secret", "at"), [("notes", SECRET, -2), ("web", BEARER, -1)])
def test_an_mcp_server_answers_and_its_secret_is_not_stored(outcomes, kind, name, secret, at):
    shown, server = outcomes[kind]
    call_id = server.tool_calls[at].id
    assert f"opened with {secret}" in server.requests[-1].tool_results[call_id]
    call, result = events_of(shown, "action.called")[at], events_of(shown, "action.result")[at]
    assert (call["call_id"], call["name"], call["input"]) == (
        call_id,
        f"mcp__{name}__look_up",
        {"word": "tea"},
    )
    assert result["status"] == "completed" and "opened with [masked]" in json.dumps(result["output"])
    assert secret not in json.dumps(shown)


# The agent, what it is given, and the code and some words of the error.
UNMET = {
    "codex_skill": ("codex", "skills=['skills/bare']", "agent-unusable", "missing YAML frontmatter"),
    "bub_skill": ("bub", "skills=['skills/bare']", "agent-unusable", "cannot load the skill bare"),
    "effort": ("claude_code", "effort='hgih'", "agent-unusable", "Unknown --effort value 'hgih'"),
    "key": ("claude_code", "env={'ANTHROPIC_API_KEY': 'mine'}", "agent-unusable", "by ANTHROPIC_API_KEY"),
    "claude_mcp": ("claude_code", "mcp_servers={'db': {'command': 'nope'}}", "agent-mcp-failed", "server db"),
    "codex_mcp": ("codex", "mcp_servers={'db': {'command': 'nope'}}", "agent-exited", "initialize: db"),
}


@pytest.fixture(scope="module")
def unmet(tmp_path_factory):
    with new_project(tmp_path_factory) as project, ModelServer(["Done."], api_key=KEY) as server:
        project.write("skills/bare/SKILL.md", "Count five, seven, five.")
        project.write(
            "evals/task.py",
            """
            from proveout import evaluation

            @evaluation
            async def ask(t):
                await t.send("Go.")
                t.succeeded()
            """,
        )
        for name, (kind, given, _code, _said) in UNMET.items():
            write_experiment(project, name, kind, server, agent=given)
        run = project.finish(project.start("run", "--json"), timeout=280)
    return {line["experiment"]: line for line in run.attempts}


@pytest.mark.parametrize("name", UNMET)
def test_an_agent_that_would_go_on_without_a_setting_gets_no_verdict(unmet, name):
    _kind, _given, code, said = UNMET[name]
    assert unmet[name]["verdict"] == "errored"
    assert unmet[name]["error"]["code"] == code and said in unmet[name]["error"]["message"]
