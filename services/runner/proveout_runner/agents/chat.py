"""A bare model as an agent: each turn is one request, with the session's history."""

import json
from collections import defaultdict

from proveout_common.matching.previews import preview
from proveout_common.model_apis.bodies import decode, dig
from proveout_common.model_apis.upstream import VENDORS, resolve, upstream_for
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, Reply
from proveout_protos.worker_pb2 import Send
from proveout_runner.agents.chat_apis import APIS, Answer, Json, reply_of
from proveout_runner.agents.http_endpoint import Endpoint, Response, refuse_files
from proveout_runner.attempt.agent import AgentContext


class ChatAgent:
    def __init__(self, context: AgentContext) -> None:
        self._context = context
        self._model = context.experiment.model
        if not self._model:
            message = N_("chat(...) needs a model. Name it in the experiment: Experiment(..., model=...).")
            raise Fault("no-model", message, scope=FAILURE_SCOPE_EXPERIMENT)
        options = context.experiment.agent.chat
        upstream = upstream_for(self._model, options.base_url, options.api_key_env, options.api)
        destination = resolve(upstream, context.environ)
        vendor = VENDORS[upstream.vendor]
        url = destination.chat_url(vendor)
        self._endpoint = Endpoint(
            context, url, options.headers, is_model=True, key_variable=destination.key_variable
        )
        self._headers = vendor.headers(destination.key)
        self._api = APIS[vendor.name]
        self._system = options.system
        self._parameters: Json = json.loads(options.parameters_json or "{}")
        self._histories: defaultdict[int, list[Json]] = defaultdict(list)

    async def set_up(self) -> None:
        """It uses no sandbox."""

    async def reply(self, send: Send, turn: int) -> Reply:
        refuse_files(send, "chat")
        messages = [*self._histories[send.session], {"role": "user", "content": send.message}]
        request = {"model": self._model} | self._api.request(self._system, messages, self._parameters)
        answer = await self._endpoint.post(request, self._headers, self._read)
        # Only now, so that a turn which is retried or given up leaves no trace.
        self._histories[send.session] = messages + answer.history
        prompt = "\n".join([self._system, *(str(m["content"]) for m in messages if m["role"] == "user")])
        reply = reply_of(answer, structured=self._api.is_structured(self._parameters), prompt=prompt)
        reply.duration = self._endpoint.seconds
        prices = self._context.prices
        if (
            prices.cost(self._model, reply.usage) is None
            and prices.cost(answer.model, reply.usage) is not None
        ):
            # The experiment's name for it is an alias, such as a deployment's.
            reply.model = answer.model
        return reply

    def _read(self, response: Response) -> Answer:
        body = decode(response.body)
        if answer := self._api.answer(body):
            return answer
        if dig(body, "error"):
            raise self._endpoint.refusal(response)
        start = preview(response.body[:1000].decode("utf-8", "replace"))
        message = N_("It is no answer of a model, so check base_url and api. It begins {start}.")
        raise ValueError(message.format(start=start))
