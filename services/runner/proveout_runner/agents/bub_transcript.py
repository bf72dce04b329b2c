"""Reads the entries of bub's tape."""

import re
from typing import Any, Self

from proveout_runner.agents.coding.transcript import Transcript, parse_arguments

_HTTP_STATUS = re.compile(r"Error code: (\d{3})\b")
_FAILURE_KEYS = {"kind", "message"}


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
