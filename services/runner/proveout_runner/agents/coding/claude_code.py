"""Anthropic's Claude Code: how to start `claude -p --output-format stream-json`, and how to read it."""

import json
import re
from typing import Any, Self

from proveout_common.model_apis.responses import abnormal
from proveout_common.text.i18n import N_
from proveout_runner.agents.coding.adapter import Adapter, Launch, Request
from proveout_runner.agents.coding.transcript import Transcript

# These say nothing that the evidence needs.
_PASSING = ("stream_event", "tool_progress", "tool_use_summary", "rate_limit_event", "keep_alive")
_PASSING_NOTICES = ("status", "hook_", "task_", "background_tasks", "session_state", "thinking_tokens")
_SUBAGENT_TOOLS = ("Task", "Agent")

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


class ClaudeCodeTranscript(Transcript):
    def __init__(self, earlier: Self | None = None) -> None:
        super().__init__(earlier)
        # The subagents and skills that were asked for, by call id.
        self._subagents: dict[str, str] = {}
        self._skills: dict[str, str] = {}
        # Calls whose result says only that their work has started.
        self._in_background: set[str] = set()

    def read(self, record: Any) -> None:
        match record["type"]:
            case "system":
                self._read_notice(record)
            case "assistant":
                # Its usage is left alone: each block repeats it, with a placeholder for the output.
                for block in record["message"]["content"]:
                    self._read_answer(block, record)
            case "user":
                content = record["message"]["content"]
                for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                    self._read_input(block)
            case "result":
                self._read_result(record)
            case other if other not in _PASSING:
                raise ValueError(other)

    def forget_calls(self) -> None:
        super().forget_calls()
        self._subagents, self._skills, self._in_background = {}, {}, set()

    def _read_notice(self, notice: dict[str, Any]) -> None:
        match notice["subtype"]:
            case "init":
                self.session = str(notice["session_id"])
                for server in notice.get("mcp_servers", ()):
                    if server["status"] != "connected":
                        self.missing_servers[server["name"]] = str(server["status"])
            case "api_retry":
                self.http_status = notice.get("error_status")
                self.add("error", text=f"{notice.get('error')} (status {self.http_status}): trying again")
            case "task_started":
                if notice.get("is_backgrounded"):
                    self._in_background.add(notice.get("tool_use_id", ""))
            case "task_notification":
                if (call_id := notice.get("tool_use_id")) in self._in_background:
                    self._end_subagent(call_id, notice.get("summary"), notice["status"] != "completed")
            case "compact_boundary":
                self.add("compaction")
            case other if not other.startswith(_PASSING_NOTICES):
                raise ValueError(other)

    def _read_answer(self, block: dict[str, Any], record: dict[str, Any]) -> None:
        if record.get("error"):
            self.add("error", text=block["text"])
            return
        self.http_status = None
        match block["type"]:
            case "text":
                # A subagent's words come back as the result of its call.
                if not record.get("parent_tool_use_id"):
                    self.say(block["text"])
            case "thinking" | "redacted_thinking":
                self.add("thinking", text=block.get("thinking", ""))
            case "tool_use":
                self._read_call(block["id"], block["name"], block["input"])
            case other:
                raise ValueError(other)

    def _read_call(self, call_id: str, name: str, input: dict[str, Any]) -> None:
        self.call(call_id, name, input)
        if name in _SUBAGENT_TOOLS:
            self._subagents[call_id] = subagent = input.get("subagent_type") or "general-purpose"
            self.add("subagent.called", call_id=call_id, name=subagent, input=input)
        elif name == "Skill":
            self._skills[call_id] = input.get("skill", "")

    def _read_input(self, block: dict[str, Any]) -> None:
        if block["type"] != "tool_result":
            self.add("context.injected", text=block.get("text", ""))
            return
        call_id, output, failed = (
            block["tool_use_id"],
            _plain(block.get("content")),
            bool(block.get("is_error")),
        )
        self.result(call_id, output, failed=failed)
        if call_id not in self._in_background:
            self._end_subagent(call_id, output, failed)
        if (skill := self._skills.get(call_id)) and not failed:
            self.add("skill.loaded", name=skill)

    def _end_subagent(self, call_id: str, output: Any, failed: bool) -> None:
        if subagent := self._subagents.pop(call_id, None):
            status = "failed" if failed else "completed"
            self.add("subagent.completed", call_id=call_id, name=subagent, output=output, status=status)

    def _read_result(self, result: dict[str, Any]) -> None:
        """Reads the last record, whose `subtype` says "success" after a failed request too."""
        self.http_status = result.get("api_error_status")
        self.gave_up = result["subtype"].startswith("error_max_")
        if reason := abnormal(not result["is_error"] and result.get("stop_reason")):
            self.gave_up = True
            message = N_("The model stopped for the reason {reason}.")
            self.add("error", text=message.format(reason=repr(reason)))
        if result["is_error"]:
            self.error = str(result.get("result") or " ".join(result.get("errors", ())) or result["subtype"])
        else:
            self.text, self.error = str(result.get("result") or self.text), ""
        usage = result["usage"]
        self.count(
            input=usage["input_tokens"],
            cache_read=usage.get("cache_read_input_tokens"),
            cache_write=usage.get("cache_creation_input_tokens"),
            output=usage["output_tokens"],
            reasoning=(usage.get("output_tokens_details") or {}).get("thinking_tokens"),
        )
        # The other costs are the whole session's. For a model that it does not know, it gives a guess.
        models = (result.get("model_usage_since_last_result") or {}).values()
        if models and not self.error and all(model.get("costBasis") == "list" for model in models):
            self.cost = (self.cost or 0.0) + sum(max(0.0, model["costUSD"]) for model in models)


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


def _plain(content: Any) -> Any:
    if isinstance(content, list) and all(block.get("type") == "text" for block in content):
        return "\n".join(block["text"] for block in content)
    return content
