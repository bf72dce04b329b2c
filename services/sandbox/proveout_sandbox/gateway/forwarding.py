"""Forwards one request to the model API, and its response back with the key taken out."""

import asyncio
import contextlib
import json
import re
import secrets
import time
from collections.abc import Awaitable, Iterable
from typing import Protocol
from urllib.parse import quote

import httpx

from proveout_common.model_apis import aws
from proveout_common.model_apis.bodies import dig, json_text
from proveout_common.model_apis.formats.answer import LARGEST_READ, Answer
from proveout_common.model_apis.formats.reading import Meter
from proveout_common.model_apis.rejections import Cause
from proveout_common.model_apis.sending import describe_request, kept_headers, refusal_body
from proveout_common.model_apis.transport import unpacked
from proveout_common.model_apis.upstream import Destination, unsigned
from proveout_protos.requests_pb2 import (
    ENDING_ABANDONED,
    ENDING_BROKEN,
    ENDING_WHOLE,
    Admission,
    Ending,
    ModelRequest,
    ModelResponse,
)
from proveout_sandbox.gateway.admission import Headers, Payload, Route
from proveout_sandbox.gateway.connection import Connection

_MASK = b"[masked]"
# A shorter key is a placeholder, such as "ollama", and may be a word of the model's own.
_SHORTEST_IN_ERRORS = 8
_SHORTEST_IN_ANSWERS = 16
_DROPPED_HEADERS = re.compile(
    rb"connection|keep-alive|transfer-encoding|trailer|upgrade|proxy-.*|content-(?:length|encoding|location)"
    rb"|set-cookie|location|alt-svc|authorization|(?:x-|x-goog-)?api-key"
)
_LARGEST_ERROR = 1024 * 1024
# A model may think for as long as the attempt's timeout lets it.
_TIMEOUTS = httpx.Timeout(None, connect=15.0).as_dict()
# How long the usage that follows a model's last word is waited for, when the agent has not.
_USAGE_WAIT = 5.0
# Past either, what comes before the model's first word is passed on.
_HOLDING_TIME, _MOST_HELD = 2.0, 256 * 1024
# Of any other, the key could not be scrubbed out.
_ENCODINGS = frozenset({"", "identity", "gzip", "deflate", "zstd"})
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.InvalidURL)


class Runner(Protocol):
    """Decides on each request for a model's output. Both calls queue their message at once."""

    def begin(self, request: ModelRequest) -> Awaitable[Admission]: ...

    def end(self, response: ModelResponse) -> Awaitable[bool]:
        """Done when the runner has counted the response. True means that it is to be sent again."""


class Forwarding:
    """One request of an agent's, which is sent as often as the runner says, or answered by the runner."""

    def __init__(
        self, route: Route, payload: Payload, connection: Connection, destination: Destination, runner: Runner
    ) -> None:
        self._route = route
        self._payload = payload
        self._connection = connection
        self._destination = destination
        self._runner = runner
        self._id = secrets.token_hex(8)
        self._secrets = {destination.key}
        self._body = payload.asking_usage or payload.body
        # What has come of the sending that has begun and not ended, if there is one.
        self._response: ModelResponse | None = None
        self._kept = bytearray()
        self._answer = Answer()
        self._sent_at: float | None = None

    async def run(self, transport: httpx.AsyncHTTPTransport) -> None:
        """Ends what it begins exactly once, however that goes. Hanging up on it stops the model."""
        passing = asyncio.create_task(self._pass(transport))
        try:
            await asyncio.wait([passing, self._connection.hung_up], return_when=asyncio.FIRST_COMPLETED)
            if self._answer.stopped and not passing.done():
                await asyncio.wait([passing], timeout=_USAGE_WAIT)
        finally:
            passing.cancel()
            outcome = self._end(ENDING_ABANDONED)
            await asyncio.wait([passing])
        if not passing.cancelled():
            passing.result()
        await outcome

    async def _pass(self, transport: httpx.AsyncHTTPTransport) -> None:
        while True:
            if self._route.api:
                admission = await self._begin()
                if admission.HasField("recalled"):
                    return await self._replay(admission.recalled)
                if admission.HasField("refused"):
                    return await self._refuse(admission.refused.message)
            if not await self._send_once(transport):
                return None

    async def _begin(self) -> Admission:
        route = self._route
        headers = {name.decode(): value.decode("latin-1") for name, value in route.headers}
        # Its sending meets that fault again, and reports it.
        with contextlib.suppress(aws.NoCredentials):
            headers |= await self._credentials()
        request = describe_request(route.api, route.url, headers, self._payload.body, has_own_headers=False)
        request.id, request.key_variable = self._id, self._destination.key_variable
        self._response = ModelResponse(id=self._id, is_unsent=True)
        self._kept, self._answer, self._sent_at = bytearray(), Answer(), None
        admission = await self._runner.begin(request)
        if admission.WhichOneof("decision"):
            self._response = None
        return admission

    def _end(self, ending: Ending.ValueType, problem: str = "") -> Awaitable[bool]:
        """Reports the sending that is under way, if one is."""
        response, self._response = self._response, None
        if response is None:
            done: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
            done.set_result(False)
            return done
        response.ending, response.problem = ending, problem
        response.duration = time.monotonic() - self._sent_at if self._sent_at else 0.0
        response.body = bytes(self._kept)
        if response.is_cut and self._answer.stopped:
            # The usage is at the end of a stream, and what that adds up to is far smaller.
            response.body = json_text(self._answer.body).encode()
        return self._runner.end(response)

    async def _replay(self, recalled: ModelResponse) -> None:
        content_type = recalled.headers.get("content-type", "application/json")
        meter = Meter(self._route.api, content_type, hide_usage=self._payload.asking_usage is not None)
        body = Scrubber(*self._secrets, is_answer=True).whole(meter.feed(recalled.body) + meter.end())
        await self._connection.send_whole(200, [(b"content-type", content_type.encode())], body)

    async def _refuse(self, message: str) -> None:
        headers = [(b"content-type", b"application/json"), (b"x-should-retry", b"false")]
        body = refusal_body(self._route.api, f"proveout's gateway: {message}")
        await self._connection.send_whole(400, headers, Scrubber(*self._secrets).whole(body))

    async def _send_once(self, transport: httpx.AsyncHTTPTransport) -> bool:
        """Returns whether it met a rate limit that is to be waited out. The agent has then seen nothing."""
        try:
            while True:
                async with contextlib.aclosing(await self._send(transport)) as response:
                    if response.is_success:
                        return await self._pass_answer(response)
                    body = await self._read_error(response)
                is_ours = response.status_code in (400, 422) and b"stream_options" in body
                if self._body is self._payload.body or not is_ours:
                    return await self._pass_error(response, body)
                self._body = self._payload.body
        except aws.NoCredentials as error:
            message = unsigned(error).error.message
            if self._response:
                self._response.status, self._kept = 401, bytearray(refusal_body("", message))
            await self._end(ENDING_WHOLE)
            await self._connection.send_error(401, "The request could not be signed.")
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            problem = Scrubber(*self._secrets).whole(f"{type(error).__name__}: {error}".encode())
            if self._response:
                self._response.is_unsent |= isinstance(error, _NOT_SENT)
            await self._end(ENDING_BROKEN, problem.decode().rstrip(": ."))
            # A response that has begun is left without its end, which is how HTTP says that it broke.
            await self._connection.send_error(502, "The connection to the model API failed.")
        return False

    async def _credentials(self) -> dict[str, str]:
        route, headers = self._route, dict[str, str]()
        for carrier in route.carriers:
            headers |= await self._destination.credentials(route.method, route.url, self._body, carrier)
        self._secrets.add(headers.get(aws.TOKEN_HEADER, ""))
        return headers

    async def _send(self, transport: httpx.AsyncHTTPTransport) -> httpx.Response:
        route = self._route
        credentials = [(name.encode(), value.encode()) for name, value in (await self._credentials()).items()]
        headers = [*route.headers, *credentials, (b"accept-encoding", b"identity")]
        request = httpx.Request(
            route.method,
            route.url,
            headers=headers,
            content=self._body or None,
            extensions={"timeout": _TIMEOUTS},
        )
        seen, self._sent_at = self._response or ModelResponse(), time.monotonic()
        seen.CopyFrom(ModelResponse(id=self._id))
        response = await transport.handle_async_request(request)
        seen.status, seen.first_byte = response.status_code, time.monotonic() - self._sent_at
        seen.headers.update(kept_headers(httpx.Headers(self._headers(response))))
        return response

    async def _pass_answer(self, response: httpx.Response) -> bool:
        if not _is_decodable(response):
            raise httpx.DecodingError("the response has an unknown Content-Encoding")
        connection, scrubber = self._connection, Scrubber(*self._secrets, is_answer=True)
        hide_usage = self._body is not self._payload.body
        meter = Meter(self._route.api, response.headers.get("content-type", ""), hide_usage=hide_usage)
        self._answer = meter.answer
        pieces, held = unpacked(response), bytearray()
        try:
            # Until the model begins, a rate limit may still come as the body. The agent is not to see that.
            until = time.monotonic() + _HOLDING_TIME
            async for data in pieces:
                held += meter.feed(self._keep(scrubber.feed(data)))
                if (
                    meter.answer.begun
                    or meter.answer.ended
                    or len(held) > _MOST_HELD
                    or time.monotonic() > until
                ):
                    break
            else:
                held += meter.feed(self._keep(scrubber.end())) + meter.end()
                return await self._pass_held(response, bytes(held))
        except (httpx.HTTPError, OSError):
            await connection.send_head(200, self._headers(response))
            raise
        if await self._ends_rate_limited():
            return True
        await connection.send_head(200, self._headers(response))
        await self._pass_piece(bytes(held))
        async for data in pieces:
            await self._pass_piece(meter.feed(self._keep(scrubber.feed(data))))
        await self._pass_last(meter.feed(self._keep(scrubber.end())) + meter.end())
        return False

    async def _pass_held(self, response: httpx.Response, body: bytes) -> bool:
        if await self._ends_rate_limited():
            return True
        await self._connection.send_head(200, self._headers(response))
        await self._pass_last(body)
        return False

    async def _ends_rate_limited(self) -> bool:
        """Reports a rate limit that came with a status of success as what it is. True if it is waited out."""
        answer, rejection = self._answer, self._answer.rejection()
        if not (self._response and rejection and rejection.cause is Cause.RATE_LIMIT) or answer.begun:
            return False
        error = dig(answer.error, "response") or answer.error
        self._response.status, self._kept = 429, bytearray(json_text(error).encode())
        return await self._end(ENDING_WHOLE)

    async def _pass_piece(self, data: bytes) -> None:
        if self._answer.ended:
            await self._end(ENDING_WHOLE)
        await self._connection.send_body(data)

    async def _pass_last(self, data: bytes) -> None:
        await self._end(ENDING_WHOLE)
        await self._connection.send_body(data)
        await self._connection.send_end()

    def _keep(self, data: bytes) -> bytes:
        if self._response:
            self._response.is_cut |= len(self._kept) + len(data) > LARGEST_READ
            if not self._response.is_cut:
                self._kept += data
        return data

    async def _read_error(self, response: httpx.Response) -> bytes:
        """As much of it as can be read: the status says enough."""
        body, scrubber = bytearray(), Scrubber(*self._secrets)
        if _is_decodable(response):
            with contextlib.suppress(httpx.HTTPError):
                async for data in unpacked(response):
                    body += scrubber.feed(data)
                    if len(body) > _LARGEST_ERROR:
                        break
                else:
                    body += scrubber.end()
        return bytes(body[:_LARGEST_ERROR])

    async def _pass_error(self, response: httpx.Response, body: bytes) -> bool:
        self._keep(body)
        if await self._end(ENDING_WHOLE):
            return True
        if response.status_code < 400:
            await self._connection.send_error(502, "The model API answered with a redirect.")
        else:
            await self._connection.send_whole(response.status_code, self._headers(response), body)
        return False

    def _headers(self, response: httpx.Response) -> Headers:
        return Scrubber(*self._secrets).headers(response.headers.raw)


def _is_decodable(response: httpx.Response) -> bool:
    return response.headers.get("content-encoding", "").strip().lower() in _ENCODINGS


class Scrubber:
    """Replaces keys in a stream of bytes, wherever the stream is split."""

    def __init__(self, *keys: str, is_answer: bool = False) -> None:
        spellings = set()
        for key in keys:
            if len(key) >= (_SHORTEST_IN_ANSWERS if is_answer else _SHORTEST_IN_ERRORS):
                in_json = json.dumps(key)[1:-1]
                spellings |= {key, in_json, in_json.replace("/", "\\/"), quote(key, safe="")}
        self._spellings = sorted(map(str.encode, spellings), key=len, reverse=True)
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
