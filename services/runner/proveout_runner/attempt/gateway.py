"""An attempt's model gateway, as the broker offers it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from proveout_common.rpc.faults import Fault, as_fault
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, Error, Upstream
from proveout_protos.sandbox_pb2 import Exchange, GatewayRequest, GatewayResponse, Receipt
from proveout_runner.attempt.sandbox import Sandbox
from proveout_runner.broker.faults import broker_faults

_CLOSING_TIME = 10.0
_NOT_FOUND = 404


class Gateway:
    def __init__(self, count: Callable[[Exchange], bool], log: Callable[[str], None]) -> None:
        """`count` says whether further requests may pass."""
        # The base URL for Anthropic's clients. OpenAI's take it with /v1.
        self.origin = ""
        self.token = ""
        # How many exchanges may have been paid for. While that stands still, a retry pays nothing twice.
        self.answered = 0
        # What went wrong with the latest exchange, unless it was the agent that gave up on it.
        self.failure: Error | None = None
        self._count = count
        self._log = log
        # Bounded by the exchanges that they answer. None ends them.
        self._requests: asyncio.Queue[GatewayRequest | None] = asyncio.Queue()
        self._listening: asyncio.Task[None] | None = None

    @property
    def env(self) -> dict[str, str]:
        """The variables that point the vendors' SDKs, and most programs built on them, at the gateway."""
        return {
            "OPENAI_BASE_URL": f"{self.origin}/v1",
            "OPENAI_API_BASE": f"{self.origin}/v1",
            "OPENAI_API_KEY": self.token,
            "ANTHROPIC_BASE_URL": self.origin,
            "ANTHROPIC_API_BASE": self.origin,
            "ANTHROPIC_API_KEY": self.token,
        }

    async def open(self, sandbox: Sandbox, upstream: Upstream) -> None:
        self._requests.put_nowait(GatewayRequest(sandbox=sandbox.id, upstream=upstream))
        call = sandbox.stub.Gateway(self._outgoing())
        call.add_done_callback(lambda _: self._requests.put_nowait(None))
        with contextlib.ExitStack() as undo, broker_faults():
            undo.callback(call.cancel)
            first = await call.read()
            if not isinstance(first, GatewayResponse):
                raise Fault("sandbox-lost", "The broker ended the call before the gateway was open.")
            undo.pop_all()
        self.origin, self.token = first.ready.origin, first.ready.token
        self._listening = asyncio.create_task(self._listen(call, sandbox))
        self._listening.add_done_callback(lambda _: call.cancel())
        sandbox.own(self._listening)

    async def close(self) -> None:
        """Returns when the token is dead and every exchange has been counted."""
        if self._listening and not self._listening.done():
            self._requests.put_nowait(None)
            await asyncio.wait([self._listening], timeout=_CLOSING_TIME)
            self._listening.cancel()

    async def _outgoing(self) -> AsyncIterator[GatewayRequest]:
        while request := await self._requests.get():
            yield request

    async def _listen(self, call: Any, sandbox: Sandbox) -> None:
        try:
            with broker_faults():
                while isinstance(response := await call.read(), GatewayResponse):
                    if response.HasField("exchange"):
                        go_on = self._take(response.exchange)
                        self._requests.put_nowait(GatewayRequest(receipt=Receipt(stop=not go_on)))
                    elif response.refused:
                        self._log(response.refused)
        except Exception as error:
            sandbox.on_lost(as_fault(error).error)

    def _take(self, exchange: Exchange) -> bool:
        if exchange.HasField("usage") or exchange.usage_is_partial:
            self.answered += 1
        if not exchange.HasField("error"):
            self.failure = None
        elif exchange.error.code != "model-request-abandoned":
            self.failure = Error()
            self.failure.CopyFrom(exchange.error)
            if exchange.status == _NOT_FOUND and not self.answered:
                # Only if the agent gives up over it: it may have tried a second model, and get by without.
                self.failure.failure_class.scope = FAILURE_SCOPE_EXPERIMENT
            self._log(exchange.error.message)
        return self._count(exchange)
