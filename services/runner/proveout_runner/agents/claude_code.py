"""Anthropic's Claude Code, run as `claude -p --output-format stream-json`."""

import json
import re

from proveout_runner.agents.claude_code_transcript import ClaudeCodeTranscript
from proveout_runner.agents.coding.adapter import Adapter, Launch, Request

_FLAGS = ("-p", "--output-format", "stream-json", "--verbose", "--dangerously-skip-permissions")
_ENV = {
    # Without this, root may not skip permissions.
    "IS_SANDBOX": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    # As many as Codex makes. Its own ten take minutes.
    "CLAUDE_CODE_MAX_RETRIES": "5",
}
_TRACING = {
    "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
    "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1",
    "OTEL_TRACES_EXPORTER": "otlp",
    "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
}


class ClaudeCode(Adapter):
    program = "claude"
    package = "claude-agent-sdk"
    transcript = ClaudeCodeTranscript
    options = ("effort", "mcp_servers", "skills")
    sessions = "projects"
    announces_calls = True
    complaint = re.compile(r"^Warning: Unknown --effort value .*")

    def launch(self, request: Request) -> Launch:
        files = {}
        if servers := request.mcp_servers:
            typed = {
                name: {"type": "http" if "url" in one else "stdio", **one} for name, one in servers.items()
            }
            files[f"{request.home}/mcp.json"] = json.dumps({"mcpServers": typed})
        values = {
            "model": request.model,
            "effort": request.effort,
            "resume": request.session,
            "mcp-config": next(iter(files), ""),
        }
        env = {
            "CLAUDE_CONFIG_DIR": request.home,
            "ANTHROPIC_BASE_URL": request.origin,
            "ANTHROPIC_API_KEY": request.token,
        }
        return Launch(
            [request.program, *_FLAGS, *(f"--{flag}={value}" for flag, value in values.items() if value)],
            env=_ENV | env | (_TRACING if request.otlp_endpoint else {}),
            # After a slash it would look for a command of its own, and not tell the model of skills.
            stdin=f" {request.message}" if request.message.startswith("/") else request.message,
            files=files,
        )

    def vendor(self, model: str, base_url: str) -> str:
        return "anthropic"
