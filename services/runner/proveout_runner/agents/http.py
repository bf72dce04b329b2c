"""A deployed agent: each turn is one POST. docs/reference/agents.md has the contract."""

import json
import uuid
from collections import defaultdict

from proveout_common.model_apis.upstream import read_key
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Reply
from proveout_protos.worker_pb2 import Send
from proveout_runner.agents.http_endpoint import Endpoint, Response, refuse_files
from proveout_runner.agents.http_reply import read_reply
from proveout_runner.attempt.agent import AgentContext


class HttpAgent:
    def __init__(self, context: AgentContext) -> None:
        self._context = context
        options = context.experiment.agent.http
        variable = options.api_key_env
        self._endpoint = Endpoint(
            context, options.url, options.headers, is_model=False, key_variable=variable
        )
        self._headers = {"accept": "application/json, text/plain", "traceparent": context.traces.traceparent}
        if variable:
            key, header = read_key(variable, context.environ, "agent"), options.api_key_header
            self._headers |= {header: key} if header else {"authorization": f"Bearer {key}"}
        self._sessions: defaultdict[int, str] = defaultdict(lambda: str(uuid.uuid4()))

    async def set_up(self) -> None:
        """It runs elsewhere."""

    async def reply(self, send: Send, turn: int) -> Reply:
        refuse_files(send, "http")
        ticket, experiment = self._context.ticket, self._context.experiment
        request = {
            "message": send.message,
            "session": self._sessions[send.session],
            "responds_to": send.responds_to if send.HasField("responds_to") else None,
            "model": experiment.model or None,
            "flags": json.loads(experiment.flags_json or "{}"),
            "eval": ticket.eval,
            "attempt": ticket.number,
            "turn": turn,
        }
        reply = await self._endpoint.post(request, self._headers, _read)
        reply.duration = self._endpoint.seconds
        return reply


def _read(response: Response) -> Reply:
    if response.status == 202:
        raise ValueError(N_("HTTP 202 says that the agent has not finished. Answer when it has."))
    return read_reply(response.headers.get("content-type", ""), response.body)
