"""OpenAI's Codex, run as `codex exec --json`."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from proveout_runner.agents.codex_transcript import CodexTranscript
from proveout_runner.agents.coding.adapter import Adapter, Launch, Request
from proveout_runner.evidence.traces.router import SpanMapping

_FLAGS = ("--json", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox")
_TOKEN = "PROVEOUT_GATEWAY_TOKEN"


class Codex(Adapter):
    program = "codex"
    package = "openai-codex-cli-bin"
    transcript = CodexTranscript
    options = ("effort", "mcp_servers", "skills")
    sessions = "sessions"
    announces_calls = True
    complaint = re.compile(r"failed to load skill .*/\.proveout-agent/skills/(?P<skill>[^/]+)/SKILL\.md: .*")
    spans = SpanMapping({"run_turn": "turn", "try_run_sampling_request": "model"}, "tool_name", "call_id")

    def launch(self, request: Request) -> Launch:
        resume, session = (["resume"], [request.session]) if request.session else ([], [])
        lines = (f"{key} = {_toml(value)}\n" for key, value in _settings(request).items() if value)
        return Launch(
            [request.program, "exec", *resume, *_FLAGS, *session, "-"],
            env={"CODEX_HOME": request.home, _TOKEN: request.token},
            stdin=request.message,
            files={f"{request.home}/config.toml": "".join(lines)},
        )

    def installation(self, program: Path) -> Path:
        """Its package has further programs, which it finds beside itself."""
        package = program.parent.parent
        return package if (package / "codex-package.json").is_file() else program


def _settings(request: Request) -> dict[str, object]:
    gateway = {
        "name": "gateway",
        "base_url": f"{request.origin}/v1",
        "env_key": _TOKEN,
        "wire_api": "responses",
    }
    exporter = {"otlp-http": {"endpoint": f"{request.otlp_endpoint}/v1/traces", "protocol": "binary"}}
    return {
        "model": request.model,
        "model_reasoning_effort": request.effort,
        "model_provider": "gateway",
        "model_providers": {"gateway": gateway},
        "mcp_servers": {name: _mcp_server(server) for name, server in request.mcp_servers.items()},
        "otel": request.otlp_endpoint and {"trace_exporter": exporter},
        # Each would wait for a network that may not be there.
        "analytics": {"enabled": False},
        "features": {"plugins": False},
    }


def _mcp_server(server: Mapping[str, Any]) -> dict[str, object]:
    """One that is not required may be missing from the first request, or fail unnoticed."""
    named = {"http_headers" if key == "headers" else key: value for key, value in server.items()}
    return named | {"required": True}


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    # For strings, their lists and booleans, JSON is TOML too, but for this one character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
