"""Stands before every call: checks its token, turns new work away during a drain, and accounts for it."""

import asyncio
import hmac
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any

import grpc

from proveout_common.host.logs import log
from proveout_common.rpc.faults import Fault, abort, as_fault
from proveout_common.rpc.replicas import DRAINING
from proveout_common.serving.metrics import Metrics
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT

_OPEN_TO_ALL = "/grpc.health.v1.Health/"
_KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")


class Gate(grpc.aio.ServerInterceptor):
    def __init__(
        self, service: str, tokens: Sequence[str], new_work: Collection[str], metrics: Metrics
    ) -> None:
        """`new_work` names the methods that a drain refuses, and whose calls it waits for."""
        self.draining = False
        # How many calls of those methods are under way.
        self.working = 0
        self._service = service
        self._credentials = [f"Bearer {token}".encode() for token in tokens]
        self._new_work = new_work
        self._metrics = metrics
        self._handlers: dict[str, Any] = {}

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: grpc.HandlerCallDetails
    ) -> Any:
        path = handler_call_details.method
        if path.startswith(_OPEN_TO_ALL):
            return await continuation(handler_call_details)
        handler = await continuation(handler_call_details)
        # A client makes up no label: there would be no end to them.
        method = path.rpartition("/")[2] if handler else "unknown"
        if not self._has_token(handler_call_details):
            return self._refusal(method, self._unauthenticated())
        if self.draining and method in self._new_work:
            message = N_("The {service} service is shutting down, and takes no new work.")
            fault = Fault(DRAINING, message.format(service=self._service), status=grpc.StatusCode.UNAVAILABLE)
            return self._refusal(method, fault)
        if handler and path not in self._handlers:
            self._handlers[path] = self._watched(method, handler)
        return self._handlers.get(path)

    def _has_token(self, details: grpc.HandlerCallDetails) -> bool:
        sent = str(dict(details.invocation_metadata or ()).get("authorization", "")).encode(errors="replace")
        return any(hmac.compare_digest(sent, one) for one in self._credentials)

    def _unauthenticated(self) -> Fault:
        message = N_(
            "The {service} service got no token that it accepts. Set PROVEOUT_TOKEN to its token, or send "
            "that as `authorization: Bearer TOKEN`. If it was started without one, its token is in "
            "~/.local/state/proveout/token of the user who started it."
        )
        return Fault(
            "unauthenticated",
            message.format(service=self._service),
            status=grpc.StatusCode.UNAUTHENTICATED,
            scope=FAILURE_SCOPE_EXPERIMENT,
        )

    def _refusal(self, method: str, fault: Fault) -> Any:
        """A handler that fails with the fault. It is a stream for any method, so that no request is read."""

        async def refuse(requests: object, context: Any) -> None:
            async with self._accounted(method, context):
                await abort(context, fault)

        return grpc.stream_stream_rpc_method_handler(refuse)

    def _watched(self, method: str, handler: Any) -> Any:
        kind = next(kind for kind in _KINDS if getattr(handler, kind))
        behaviour = getattr(handler, kind)

        async def single(request: Any, context: Any) -> Any:
            async with self._accounted(method, context):
                return await behaviour(request, context)

        async def streaming(request: Any, context: Any) -> AsyncIterator[Any]:
            async with self._accounted(method, context), aclosing(behaviour(request, context)) as responses:
                async for response in responses:
                    yield response

        return getattr(grpc, f"{kind}_rpc_method_handler")(
            streaming if inspect.isasyncgenfunction(behaviour) else single,
            request_deserializer=handler.request_deserializer,
            response_serializer=handler.response_serializer,
        )

    @asynccontextmanager
    async def _accounted(self, method: str, context: Any) -> AsyncIterator[None]:
        """Counts and logs a call, and makes what its handler raises its status."""
        metrics, started, status = self._metrics, time.monotonic(), "OK"
        weight = method in self._new_work
        self.working += weight
        metrics.active.labels(method).inc()
        try:
            yield
        except (asyncio.CancelledError, GeneratorExit):
            status = "CANCELLED"
            raise
        except grpc.aio.BaseError:
            # One without a status had lost its client.
            status = code.name if isinstance(code := context.code(), grpc.StatusCode) else "CANCELLED"
            raise
        except Exception as error:
            fault = as_fault(error)
            status = fault.status.name
            await abort(context, fault)
        finally:
            seconds = time.monotonic() - started
            self.working -= weight
            metrics.active.labels(method).dec()
            metrics.calls.labels(method, status).inc()
            metrics.seconds.labels(method).observe(seconds)
            if status in ("OK", "CANCELLED"):
                log().debug("call", method=method, status=status, seconds=round(seconds, 4))
            else:
                log().info("call failed", method=method, status=status, peer=context.peer())
