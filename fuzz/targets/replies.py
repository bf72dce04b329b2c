"""Each line as an update of an ACP agent, the reply of an HTTP agent, and the answer of a chat model."""

import contextlib
import json

from proveout_common.model_apis.bodies import decode
from proveout_common.model_apis.client import read_completion
from proveout_common.model_apis.wording import WORDINGS
from proveout_protos.model_pb2 import Reply
from proveout_runner.agents import chat, http
from proveout_runner.agents.acp import transcript as acp_transcript

PARSERS = [
    *(module.__name__ for module in (acp_transcript, chat, http)),
    *(
        f"proveout_common.{name}"
        for name in (
            "results.events",
            "model_apis.message_lists",
            "model_apis.bodies",
            "model_apis.responses",
        )
    ),
]


def seeds() -> list[bytes]:
    call = {"id": "c", "function": {"name": "ls", "arguments": "{}"}}
    use = {"type": "tool_use", "id": "c", "name": "ls", "input": {"a": 1}}
    turns = [
        [
            {"sessionUpdate": "agent_message_chunk", "messageId": "m", "content": {"text": "Hi"}},
            {"sessionUpdate": "tool_call", "toolCallId": "c", "title": "ls", "kind": "edit", "rawInput": {}},
            {"sessionUpdate": "tool_call_update", "toolCallId": "c", "content": [{"type": "diff"}]},
            {"sessionUpdate": "tool_call_update", "toolCallId": "c", "status": "completed", "rawOutput": 1},
            {"sessionUpdate": "plan", "entries": [{"status": "done", "content": "x"}]},
            {"inputTokens": 5, "outputTokens": 2, "cachedReadTokens": 1, "totalTokens": 7},
        ],
        [
            {
                "text": "Hi",
                "events": [{"type": "action.called", "name": "ls"}],
                "usage": {"input": 1},
                "cost": 1,
            }
        ],
        [{"messages": [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": ["x"]}]}],
        [
            {
                "messages": [
                    {"type": "web_search_call", "id": "w", "status": "completed"},
                    {"type": "reasoning"},
                ]
            }
        ],
        [{"choices": [{"message": {"content": "{}", "tool_calls": [call]}}], "usage": {"prompt_tokens": 3}}],
        [{"content": [{"type": "text", "text": "Hi"}, use], "stop_reason": "max_tokens", "model": "m"}],
    ]
    return ["\n".join(map(json.dumps, lines)).encode() for lines in turns]


def check(data: bytes) -> None:
    transcript = acp_transcript.Transcript()
    for line in data.split(b"\n"):
        value = decode(line)
        transcript.add(value)
        acp_transcript.read_usage(value)
        try:
            reply = http.read_reply("application/json", line)
        except ValueError:
            pass
        else:
            _check_json(reply)
        with contextlib.suppress(ValueError):
            http.read_reply(line[:80].decode("latin-1"), data)
        for api in WORDINGS:
            if answer := read_completion(api, value):
                _check_json(chat.reply_of(answer, structured=True))
    _check_json(transcript.reply("end_turn"))


def _check_json(reply: Reply) -> None:
    texts = (text for event in reply.events for text in (event.input_json, event.output_json))
    for text in filter(None, (reply.data_json, *texts)):
        json.dumps(json.loads(text), allow_nan=False)
