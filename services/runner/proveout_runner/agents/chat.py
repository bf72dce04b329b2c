"""A bare model as an agent."""

import json
import secrets
from collections import defaultdict

import httpx

from proveout_common.matching.previews import preview
from proveout_common.model_apis.bodies import decode, dig, json_text
from proveout_common.model_apis.client import Client, Completion, read_completion
from proveout_common.model_apis.message_lists import Fields
from proveout_common.model_apis.rejections import Cause, classify
from proveout_common.model_apis.responses import abnormal, part_thinking, why_stopped
from proveout_common.model_apis.sending import describe_request, kept_headers
from proveout_common.results.events import event_from_json
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, TURN_STATUS_FAILED, Event, Reply
from proveout_protos.requests_pb2 import ENDING_ABANDONED, ENDING_BROKEN, ENDING_WHOLE, ModelResponse
from proveout_protos.worker_pb2 import Send
from proveout_runner.agents.endpoint import Endpoint, Response, refuse_files
from proveout_runner.attempt.agent import AgentContext

_RATE_LIMITED = 429


class ChatAgent:
    """Posts each turn to the experiment's model, and keeps each session's history."""

    def __init__(self, context: AgentContext) -> None:
        self._context = context
        if not context.experiment.model:
            message = N_("chat(...) needs a model. Name it in the experiment: Experiment(..., model=...).")
            raise Fault("no-model", message, scope=FAILURE_SCOPE_EXPERIMENT)
        self._options = options = context.experiment.agent.chat
        self._parameters: Fields = json.loads(options.parameters_json or "{}")
        self._histories: defaultdict[int, list[Fields]] = defaultdict(list)
        # By session: all that the user has said.
        self._prompts: defaultdict[int, str] = defaultdict(lambda: options.system)
        self._use(Client.of(context.experiment.model, options, context.environ))

    async def set_up(self) -> None:
        """Does nothing: the agent uses no sandbox."""

    async def reply(self, send: Send, turn: int) -> Reply:
        refuse_files(send, "chat")
        try:
            entries, response = await self._ask(send)
            completion = self._endpoint.read(response, self._read)
        except Fault as fault:
            raise await self._context.classified(fault) from None
        # Only now, so that a turn which is retried or given up leaves no trace.
        self._histories[send.session] = entries + completion.history
        self._prompts[send.session] += f"\n{send.message}"
        structured = self._client.wording.asks_for_json(self._parameters)
        reply = reply_of(completion, structured=structured, prompt=self._prompts[send.session])
        reply.duration = response.seconds
        return reply

    def _use(self, client: Client) -> None:
        self._client = client
        self._endpoint = Endpoint(self._context, client.url, self._options, client.destination.key_variable)

    async def _ask(self, send: Send) -> tuple[list[Fields], Response]:
        """The conversation with the new message, and the response to it."""
        client = self._client
        entries = [*self._histories[send.session], client.wording.user(send.message)]
        response = await self._request(client.body(self._options.system, entries, self._parameters))
        # A history is in the words of its own format.
        if response.status >= 400 and not any(self._histories.values()):
            rejection = classify(response.status, response.headers, response.body)
            if elsewhere := client.redirected_by(rejection):
                self._use(elsewhere)
                return await self._ask(send)
        return entries, response

    async def _request(self, body: bytes) -> Response:
        """Takes one request along the attempt's path, which may answer it, hold it, or have it sent again."""
        client, requests = self._client, self._context.requests
        request = describe_request(client.api, client.url, await client.headers(body), body)
        request.id, request.key_variable = secrets.token_hex(8), client.destination.key_variable
        while True:
            seen = ModelResponse(id=request.id, ending=ENDING_ABANDONED, is_unsent=True)
            try:
                admission = await requests.begin(request)
                if admission.HasField("refused"):
                    raise Fault.of(admission.refused)
                if admission.HasField("recalled"):
                    old = admission.recalled
                    return Response(old.status, httpx.Headers(dict(old.headers)), old.body, old.duration)
                response = await self._send(body, seen)
            finally:
                again = requests.end(seen)
            if not again:
                return response

    async def _send(self, body: bytes, seen: ModelResponse) -> Response:
        """Sends a request once, and notes in `seen` how far that got."""
        headers = await self._client.headers(body)
        seen.is_unsent = False
        try:
            response = await self._endpoint.send(body, headers)
        except Fault as fault:
            seen.ending, seen.problem = ENDING_BROKEN, fault.error.message
            seen.is_unsent = fault.code in ("model-unreachable", "model-redirected")
            raise
        seen.ending, seen.status, seen.duration = ENDING_WHOLE, response.status, response.seconds
        seen.body = response.body
        seen.headers.update(kept_headers(response.headers))
        # Some routers answer 200 to everything.
        has_error = (
            response.status == 200 and b'"error"' in response.body and dig(decode(response.body), "error")
        )
        if has_error and classify(200, response.headers, response.body).cause is Cause.RATE_LIMIT:
            seen.status = _RATE_LIMITED
        return response

    def _read(self, response: Response) -> Completion:
        body = decode(response.body)
        if completion := read_completion(self._client.api, body):
            return completion
        if dig(body, "error"):
            raise self._endpoint.refusal(response)
        start = preview(response.body[:1000].decode("utf-8", "replace"))
        message = N_("It is no answer of a model, so check base_url and api. It begins {start}.")
        raise ValueError(message.format(start=start))


def reply_of(completion: Completion, *, structured: bool, prompt: str = "") -> Reply:
    """The reply for a model's answer. With `structured`, its text is also read as data.

    A tag that `prompt` names is part of the answer, and not taken for thinking.
    """
    events, is_finished = _parted([event_from_json(fields) for fields in completion.items], prompt)
    reply = Reply(
        text="\n\n".join(event.text for event in events if event.type == "message"),
        events=events,
        reports_events=completion.is_understood,
    )
    if structured:
        reply.data_json = json_text(decode(reply.text.encode()))
    if failure := _failure(completion.reason, reply, is_finished=is_finished):
        reply.status = TURN_STATUS_FAILED
        reply.events.add(type="error", text=failure)
    return reply


def _parted(events: list[Event], prompt: str) -> tuple[list[Event], bool]:
    """Gives thinking that the server left in the first text its own events, and says whether it ended."""
    types = [event.type for event in events]
    if "message" not in types:
        return events, True
    first = types.index("message")
    text = events[first].text
    may_be_open = "thinking" not in types and decode(text.encode()) is None
    parted = part_thinking(text, may_be_open=may_be_open, prompt=prompt)
    own = [Event(type="thinking", text=thought.strip()) for thought in parted.thoughts if thought.strip()]
    if parted.answer:
        events[first].text = parted.answer
        own.append(events[first])
    return [*events[:first], *own, *events[first + 1 :]], parted.is_finished


def _failure(ending: object, reply: Reply, *, is_finished: bool) -> str:
    if reason := abnormal(ending):
        return why_stopped(reason)
    if not is_finished:
        return N_("The model stopped while it was thinking.")
    if not ending and all(event.type == "thinking" for event in reply.events):
        return N_("The model gave no answer, and no reason.")
    return ""
