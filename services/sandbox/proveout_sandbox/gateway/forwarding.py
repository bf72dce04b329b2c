"""Forwards one request to the model API, and its response back with the key taken out."""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from urllib.parse import quote

import httpx

from proveout_common.model_apis.bodies import json_text
from proveout_common.model_apis.formats.answer import Answer
from proveout_common.model_apis.formats.reading import Meter
from proveout_common.model_apis.rejections import Cause, Rejection, classify
from proveout_common.model_apis.transport import unpacked
from proveout_common.model_apis.upstream import Destination
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import FAILURE_SCOPE_ATTEMPT, OWNER_INFRASTRUCTURE, Error
from proveout_protos.sandbox_pb2 import Exchange, ModelToolCall
from proveout_sandbox import faults
from proveout_sandbox.gateway.admission import Payload, Route
from proveout_sandbox.gateway.connection import Connection

_MASK = b"[masked]"
# A shorter key is a placeholder, such as "ollama", and may be a word of the model's own.
_SHORTEST_IN_ERRORS = 8
_SHORTEST_IN_ANSWERS = 16
_DROPPED_HEADERS = re.compile(
    rb"connection|keep-alive|transfer-encoding|trailer|upgrade|proxy-.*|content-(?:length|encoding|location)"
    rb"|set-cookie|location|alt-svc|authorization|(?:x-)?api-key"
)
_LONGEST_DETAIL = 1000
_LARGEST_ERROR = 1024 * 1024
# A model may think for as long as the attempt's timeout lets it.
_TIMEOUTS = httpx.Timeout(None, connect=15.0).as_dict()
# How long the usage that follows a model's last word is waited for, when the agent has not.
_USAGE_WAIT = 5.0
# Of any other, the key could not be scrubbed out.
_ENCODINGS = frozenset({"", "identity", "gzip", "deflate", "zstd"})
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.InvalidURL)


class Forwarding:
    """One request to the model API, from its sending to its report."""

    def __init__(
        self,
        route: Route,
        payload: Payload,
        connection: Connection,
        destination: Destination,
        report: Callable[[Exchange], Awaitable[None]],
    ) -> None:
        """`report` queues an exchange at once. What it returns is done when the runner has counted that."""
        self._route = route
        self._payload = payload
        self._connection = connection
        self._destination = destination
        self._report = report
        self._scrubber = Scrubber(destination.key)
        self._answer = Answer()
        self._began = time.monotonic()
        self._status = 0
        # The upstream turned the request down or never got it, so nothing was paid.
        self._is_free = False
        self._hides_usage = payload.as_sent is not None
        self._receipt: Awaitable[None] | None = None

    async def run(self, transport: httpx.AsyncHTTPTransport) -> None:
        """Reports a metered request exactly once, however it ends. Hanging up on it stops the model."""
        passing = asyncio.create_task(self._pass(transport))
        try:
            await asyncio.wait([passing, self._connection.hung_up], return_when=asyncio.FIRST_COMPLETED)
            if self._answer.stopped and not passing.done():
                await asyncio.wait([passing], timeout=_USAGE_WAIT)
        finally:
            passing.cancel()
            receipt = self._conclude(None if self._answer.stopped else abandoned())
            await asyncio.wait([passing])
        if not passing.cancelled():
            passing.result()
        await receipt

    async def _pass(self, transport: httpx.AsyncHTTPTransport) -> None:
        try:
            async with contextlib.aclosing(await self._send(transport, self._payload.body)) as response:
                if response.is_success:
                    return await self._pass_answer(response)
                body = await self._read_error(response)
            if self._payload.as_sent and self._status in (400, 422) and b"stream_options" in body:
                self._hides_usage = self._is_free = False
                async with contextlib.aclosing(
                    await self._send(transport, self._payload.as_sent)
                ) as response:
                    if response.is_success:
                        return await self._pass_answer(response)
                    body = await self._read_error(response)
            await self._pass_error(response, body)
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            detail = self._scrubber.whole(f"{type(error).__name__}: {error}".encode()).decode().rstrip(": .")
            self._is_free |= isinstance(error, _NOT_SENT)
            failure = (unreachable if self._is_free else broken)(self._destination, detail)
            await self._conclude(failure)
            # A response that has begun is left without its end, which is how HTTP says that it broke.
            await self._connection.send_error(502, "The connection to the model API failed.")

    async def _send(self, transport: httpx.AsyncHTTPTransport, body: bytes) -> httpx.Response:
        route = self._route
        headers = [*route.headers, (b"accept-encoding", b"identity")]
        request = httpx.Request(
            route.method, route.url, headers=headers, content=body or None, extensions={"timeout": _TIMEOUTS}
        )
        response = await transport.handle_async_request(request)
        self._status, self._is_free = response.status_code, not response.is_success
        return response

    async def _pass_answer(self, response: httpx.Response) -> None:
        if not _is_decodable(response):
            raise httpx.DecodingError("the response has an unknown Content-Encoding")
        connection, scrubber = self._connection, Scrubber(self._destination.key, is_answer=True)
        meter = self._meter(response)
        await connection.send_head(200, self._scrubber.headers(response.headers.raw))
        async for data in unpacked(response):
            data = meter.feed(scrubber.feed(data)) if meter else scrubber.feed(data)
            if self._answer.ended:
                await self._conclude(None)
            await connection.send_body(data)
        data = meter.feed(scrubber.end()) + meter.end() if meter else scrubber.end()
        is_whole = self._answer.ended or self._answer.stopped
        await self._conclude(None if is_whole else broken(self._destination, "no last event"))
        await connection.send_body(data)
        await connection.send_end()

    def _meter(self, response: httpx.Response) -> Meter | None:
        if not self._route.api:
            return None
        meter = Meter(self._route.api, response.headers.get("content-type", ""), hide_usage=self._hides_usage)
        self._answer = meter.answer
        return meter

    async def _read_error(self, response: httpx.Response) -> bytes:
        """As much of it as can be read: the status says enough."""
        body, scrubber = bytearray(), Scrubber(self._destination.key)
        if _is_decodable(response):
            with contextlib.suppress(httpx.HTTPError):
                async for data in unpacked(response):
                    body += scrubber.feed(data)
                    if len(body) > _LARGEST_ERROR:
                        break
                else:
                    body += scrubber.end()
        return bytes(body[:_LARGEST_ERROR])

    async def _pass_error(self, response: httpx.Response, body: bytes) -> None:
        if self._status < 400:
            await self._conclude(redirected(self._destination, self._status))
            await self._connection.send_error(502, "The model API answered with a redirect.")
            return
        rejection = classify(self._status, response.headers, body)
        await self._conclude(rejected(rejection, self._destination, begun=False))
        await self._connection.send_whole(self._status, self._scrubber.headers(response.headers.raw), body)

    def _conclude(self, error: Error | None) -> Awaitable[None]:
        """Only the first call reports."""
        if self._receipt is None:
            self._receipt = self._report(self._exchange(error)) if self._route.api else _nothing()
        return asyncio.shield(self._receipt)

    def _exchange(self, error: Error | None) -> Exchange:
        answer = self._answer
        has_usage = bool(answer.usage.ListFields())
        if answer.error is not None:
            rejection = classify(200, {}, self._scrubber.whole(json.dumps(answer.error).encode()))
            self._is_free = not (answer.begun or has_usage)
            error = rejected(rejection, self._destination, begun=not self._is_free)
        return Exchange(
            api=self._route.api,
            status=self._status,
            model=self._payload.model,
            served_model=answer.model,
            usage=answer.usage if has_usage else None,
            usage_is_partial=not (self._is_free or answer.usage_is_final),
            tool_calls=map(_tool_call, answer.calls[:256]),
            error=error,
            duration=time.monotonic() - self._began,
        )


def _tool_call(call: dict[str, object]) -> ModelToolCall:
    given = call["input"]
    arguments = given if isinstance(given, str) else json_text(given)
    return ModelToolCall(
        id=str(call["call_id"])[:200], name=str(call["name"])[:200], arguments=arguments[:4000]
    )


def _is_decodable(response: httpx.Response) -> bool:
    return response.headers.get("content-encoding", "").strip().lower() in _ENCODINGS


def _nothing() -> Awaitable[None]:
    done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    done.set_result(None)
    return done


class Scrubber:
    """Replaces the key in a stream of bytes, wherever the stream is split."""

    def __init__(self, key: str, *, is_answer: bool = False) -> None:
        in_json = json.dumps(key)[1:-1]
        spellings = {key, in_json, in_json.replace("/", "\\/"), quote(key, safe="")}
        is_secret = len(key) >= (_SHORTEST_IN_ANSWERS if is_answer else _SHORTEST_IN_ERRORS)
        self._spellings = sorted(map(str.encode, spellings), key=len, reverse=True) if is_secret else []
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            data = data.replace(spelling, _MASK)
        return data

    def feed(self, data: bytes) -> bytes:
        """Holds back only an end that the key begins with."""
        data = self.whole(self._held + data)
        cut = min((_start_of_prefix(data, spelling) for spelling in self._spellings), default=len(data))
        self._held = data[cut:]
        return data[:cut]

    def end(self) -> bytes:
        held, self._held = self._held, b""
        return held

    def headers(self, headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
        """Those that a sandbox may see, for a body that is sent decoded and framed anew."""
        return [
            (name, self.whole(value))
            for name, value in headers
            if not _DROPPED_HEADERS.fullmatch(name.lower())
            and not any(spelling.lower() in name.lower() for spelling in self._spellings)
        ]


def _start_of_prefix(data: bytes, spelling: bytes) -> int:
    at = data.find(spelling[0], max(0, len(data) - len(spelling) + 1))
    while at >= 0 and not spelling.startswith(data[at:]):
        at = data.find(spelling[0], at + 1)
    return at if at >= 0 else len(data)


def rejected(rejection: Rejection, destination: Destination, *, begun: bool) -> Error:
    cause = rejection.cause
    words = {
        "address": destination.address,
        "variable": destination.key_variable,
        "detail": rejection.detail[:_LONGEST_DETAIL],
    }
    if cause is Cause.KEY:
        if destination.key:
            message = N_(
                "The model API at {address} rejected the key in {variable} ({detail}). Check that key."
            )
        else:
            message = N_(
                "The model API at {address} wants a key ({detail}). Name its variable in api_key_env."
            )
        return faults.halting("model-key-rejected", message.format(**words)).error
    if cause is Cause.QUOTA:
        message = N_("The quota at {address} is used up ({detail}). Add credit, then run again.")
        return faults.halting("model-quota-exhausted", message.format(**words)).error
    message = N_("The model API at {address} answered with an error ({detail}).").format(**words)
    code = "model-rate-limited" if cause is Cause.RATE_LIMIT else "model-error"
    error = _error(code, message, retryable=cause in (Cause.RATE_LIMIT, Cause.TRANSIENT) and not begun)
    if cause is Cause.TRANSIENT:
        error.owner = OWNER_INFRASTRUCTURE
    if rejection.retry_after is not None:
        error.failure_class.retry_after = rejection.retry_after
    return error


def redirected(destination: Destination, status: int) -> Error:
    message = N_(
        "The model API at {address} answered with a redirect (HTTP {status}), which is never followed. "
        "Set base_url to the address that it redirects to."
    )
    error = _error("model-error", message.format(address=destination.address, status=status))
    error.owner = OWNER_INFRASTRUCTURE
    return error


def unreachable(destination: Destination, detail: str) -> Error:
    message = N_("The model API at {address} cannot be reached ({detail}). Check base_url and the network.")
    words = message.format(address=destination.address, detail=detail[:_LONGEST_DETAIL])
    return _error("model-unreachable", words, retryable=True)


def broken(destination: Destination, detail: str) -> Error:
    message = N_("The answer from {address} broke off midway ({detail}).")
    words = message.format(address=destination.address, detail=detail[:_LONGEST_DETAIL])
    return _error("model-stream-broken", words)


def abandoned() -> Error:
    return _error("model-request-abandoned", N_("The request was given up before its answer had ended."))


def _error(code: str, message: str, *, retryable: bool = False) -> Error:
    return Fault(code, message, scope=FAILURE_SCOPE_ATTEMPT, retryable=retryable).error
