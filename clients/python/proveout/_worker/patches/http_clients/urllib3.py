"""Patches urllib3, through which requests and botocore send, and the little that those two need besides."""

import copy
import functools
import inspect
import io
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from proveout._worker.patches.http_clients import Exchange, Listener, Outgoing
from proveout._worker.patches.http_clients.carrying import (
    Below,
    Body,
    Headers,
    Sending,
    Wire,
    carry,
    run_now,
    without,
)

_PIECE = 2**16
_RATE_LIMITS = (429, 529)
# AWS takes a signature for five minutes.
_OLDEST_SIGNATURE = 60.0

# Signs botocore's request anew.
_SIGN: ContextVar[Callable[[], Any] | None] = ContextVar("proveout_sign", default=None)
# urlopen calls itself for a retry or a redirect. This is the wire of the call that does so.
_WIRE: ContextVar["_Wire | None"] = ContextVar("proveout_wire", default=None)


def patch(urllib3: Any, listener: Listener) -> None:
    # Before 2.2, a body cannot be read as it comes. Such a version counts as a client that is not patched.
    if not hasattr(urllib3.HTTPResponse, "read1"):
        return
    stock = urllib3.HTTPConnectionPool.urlopen
    names = list(inspect.signature(stock).parameters)[1:]

    class Response(urllib3.HTTPResponse):  # type: ignore[misc]
        def stream(self, amt: int | None = _PIECE, decode_content: bool | None = None) -> Iterator[bytes]:
            """Gives each piece as it comes. The stock one would wait for `amt` bytes."""
            while data := self.read1(amt, decode_content):
                yield data

    @functools.wraps(stock)
    def urlopen(self: Any, *arguments: Any, **options: Any) -> Any:
        given = dict(zip(names, arguments, strict=False)) | options
        if (outer := _WIRE.get()) is not None:
            outer.give_way()
        with Sending():
            exchange = listener.meet(_outgoing(self, given))
            if exchange is None:
                return stock(self, *arguments, **options)
            wire = _Wire(functools.partial(stock, self), given, exchange)
            retries = given.get("retries")
            wire.leave_rate_limits(self.retries if retries is None else retries)
            try:
                status, headers, body, is_live = run_now(carry(exchange, wire))
            except _GaveWay as gave:
                return gave.response
        live = wire.response if is_live else None
        return Response(
            io.BufferedReader(_File(body, wire), _PIECE),
            urllib3.HTTPHeaderDict(headers),
            status,
            version=getattr(live, "version", 11),
            reason=getattr(live, "reason", "OK" if status < 400 else "Bad Request"),
            preload_content=given.get("preload_content", True),
            decode_content=given.get("decode_content", True),
            # requests takes cookies from it.
            original_response=getattr(live, "_original_response", None),
            retries=getattr(live, "retries", None),
            enforce_content_length=False,
            request_method=given["method"],
            request_url=given["url"],
        )

    urllib3.HTTPConnectionPool.urlopen = urlopen


def patch_requests(requests: Any, listener: Listener) -> None:
    """Tells of a model request that an adapter of the user's has answered without urllib3."""
    stock = requests.Session.send

    @functools.wraps(stock)
    def send(self: Any, request: Any, **options: Any) -> Any:
        method, url = str(getattr(request, "method", "")), str(getattr(request, "url", ""))
        if not listener.may_be_a_models(method, url):
            return stock(self, request, **options)
        with Below() as below:
            response = stock(self, request, **options)
        if not (below.saw_a_request or hasattr(getattr(response.raw, "_original_response", None), "fp")):
            listener.note_plain(method, url)
        return response

    requests.Session.send = send


def patch_botocore(endpoint: Any, listener: Listener) -> None:
    """Lets a request that has waited long be signed again."""
    stock = endpoint.Endpoint._send_request

    @functools.wraps(stock)
    def send_request(self: Any, request_dict: Any, operation_model: Any) -> Any:
        token = _SIGN.set(functools.partial(self.create_request, request_dict, operation_model))
        try:
            return stock(self, request_dict, operation_model)
        finally:
            _SIGN.reset(token)

    endpoint.Endpoint._send_request = send_request


def _outgoing(pool: Any, given: dict[str, Any]) -> Outgoing:
    url, body, headers = str(given.get("url", "")), given.get("body") or b"", given.get("headers")
    if url.startswith("/"):
        host = f"[{pool.host}]" if ":" in pool.host else pool.host
        is_usual = pool.port in (None, 443 if pool.scheme == "https" else 80)
        url = f"{pool.scheme}://{host}{'' if is_usual else f':{pool.port}'}{url}"
    if isinstance(body, str):
        body = body.encode(errors="replace")
    readable = bytes(body) if isinstance(body, bytes | bytearray) else None
    return Outgoing(str(given.get("method", "")), url, pool.headers if headers is None else headers, readable)


class _GaveWay(Exception):
    """urllib3 has sent the request again itself, which was an exchange of its own with this response."""

    def __init__(self, response: Any) -> None:
        self.response = response


class _Wire(Wire):
    is_sync = True

    def __init__(self, urlopen: Callable[..., Any], given: dict[str, Any], exchange: Exchange) -> None:
        self._urlopen = urlopen
        self._given = given
        self._exchange = exchange
        self._signed_at = time.monotonic()
        self._gave_way = False
        self.response: Any = None

    def leave_rate_limits(self, retries: Any) -> None:
        """Keeps the user's `Retry` from spending its tries on them."""
        if is_retry := getattr(retries, "is_retry", None):
            retries = self._given["retries"] = copy.copy(retries)
            retries.is_retry = lambda method, status, *rest: (
                status not in _RATE_LIMITS and is_retry(method, status, *rest)
            )

    def give_way(self) -> None:
        self._gave_way = True
        self._exchange.fail(ConnectionError("urllib3 sent it again"))

    async def send(self, body: bytes | None) -> tuple[int, Headers]:
        if (sign := _SIGN.get()) and time.monotonic() - self._signed_at > _OLDEST_SIGNATURE:
            self._given["headers"], self._signed_at = sign().headers, time.monotonic()
        given = dict(self._given)
        if body is not None and given.get("headers") is not None:
            given["headers"] = dict(without(given["headers"].items(), ("content-length",)))
        if body is not None:
            given["body"] = body
        # The connection is kept until the body has been read.
        given |= {"preload_content": False, "decode_content": False, "release_conn": False}
        token = _WIRE.set(self)
        try:
            response = self._urlopen(**given)
        finally:
            _WIRE.reset(token)
        if self._gave_way:
            response.decode_content = self._given.get("decode_content", True)
            raise _GaveWay(response)
        self.response = response
        return response.status, list(response.headers.items())

    async def read(self) -> bytes:
        return self.response.read1(_PIECE, decode_content=False) or b""

    async def close(self) -> None:
        if self.response is not None:
            self.response.close()
            self.response.release_conn()


class _File(io.RawIOBase):
    def __init__(self, body: Body, wire: _Wire) -> None:
        self._body, self._wire = body, wire
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(run_now(self._body.read()))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size

    def close(self) -> None:
        super().close()
        self._body.abandon()
        run_now(self._wire.close())
