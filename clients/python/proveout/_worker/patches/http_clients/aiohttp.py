"""Patches aiohttp, by giving each request a last middleware."""

import asyncio
import copy
import functools
import inspect
from collections.abc import Awaitable, Callable
from types import SimpleNamespace
from typing import Any

from proveout._worker.patches.http_clients import Listener, Outgoing
from proveout._worker.patches.http_clients.carrying import Body, Headers, Sending, Wire, carry, decoded

# The total timeout that aiohttp is given for a model request. The wire holds each send to the real one.
_NEVER = 30 * 86400.0

_Handler = Callable[[Any], Awaitable[Any]]


def patch(aiohttp: Any, listener: Listener) -> None:
    # Before 3.12.1, a middleware can do too little. Such a version counts as a client that is not patched.
    if not hasattr(aiohttp.ClientRequest, "update_body"):
        return
    stock = aiohttp.ClientSession._request
    reader = _reader_class(aiohttp)

    async def middleware(request: Any, handler: _Handler, *, total: float | None, decodes: bool) -> Any:
        wire = _Wire(request, handler, total, decodes)
        with Sending():
            if (exchange := listener.meet(await _outgoing(aiohttp, request))) is None:
                wire.start_clock()
                return await handler(request)
            status, headers, body, is_live = await carry(exchange, wire)
        response = wire.response if is_live else _new_response(request, status)
        response.content = reader(body, wire)
        if not is_live or headers != wire.headers:
            response._headers = type(request.request_info.headers)(type(request.headers)(headers))
            response._raw_headers = tuple((name.encode(), value.encode()) for name, value in headers)
            response._cache.clear()
        return response

    @functools.wraps(stock)
    async def _request(self: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        total = None
        if listener.may_be_a_models(method, f"/{str_or_url}"):
            timeout = options.get("timeout", aiohttp.helpers.sentinel)
            if timeout is aiohttp.helpers.sentinel:
                timeout = self.timeout
            elif not isinstance(timeout, aiohttp.ClientTimeout):
                timeout = aiohttp.ClientTimeout(total=timeout)
            if timeout.total and timeout.total > 0:
                total, options["timeout"] = timeout.total, copy.copy(timeout)
                object.__setattr__(options["timeout"], "total", _NEVER)
        decodes, theirs = options.get("auto_decompress"), options.get("middlewares")
        ours = functools.partial(
            middleware, total=total, decodes=self.auto_decompress if decodes is None else decodes
        )
        options["middlewares"] = (*((self._middlewares or ()) if theirs is None else theirs), ours)
        return await stock(self, method, str_or_url, **options)

    aiohttp.ClientSession._request = _request


async def _outgoing(aiohttp: Any, request: Any) -> Outgoing:
    payload, body = request.body, None
    if isinstance(payload, bytes):
        body = payload
    elif isinstance(payload, aiohttp.BytesPayload):
        body = await payload.as_bytes()
    # aiohttp compresses it on the way out.
    headers = dict(decoded(request.headers.items())) if request.compress else request.headers
    return Outgoing(request.method, str(request.url), headers, body)


def _new_response(request: Any, status: int) -> Any:
    options = {
        "writer": None,
        "continue100": None,
        "timer": None,
        "request_info": request.request_info,
        "traces": [],
        "loop": request.loop,
        "session": request.session,
    }
    if _takes_a_writer(request.response_class):
        options["stream_writer"] = SimpleNamespace(output_size=0)
    response = request.response_class(request.method, request.original_url, **options)
    response.version, response.status = request.version, status
    response.reason = "OK" if status < 400 else "Bad Request"
    return response


@functools.cache
def _takes_a_writer(kind: type) -> bool:
    return any("stream_writer" in inspect.signature(base).parameters for base in kind.__mro__[:-1])


class _Wire(Wire):
    is_sync = False

    def __init__(self, request: Any, handler: _Handler, total: float | None, decodes: bool) -> None:
        self._request = request
        self._handler = handler
        self._total = total
        self._decodes = decodes
        self._clock: asyncio.TimerHandle | None = None
        self._own_body: bytes | None = None
        self.response: Any = None
        self.content: Any = None
        self.headers: Headers = []

    def start_clock(self) -> None:
        """Starts the total timeout, which so leaves out each wait for the runner."""
        if self._total is not None:
            self._clock = self._request.loop.call_later(self._total, self._request._timer.timeout)

    def stop_clock(self) -> None:
        if self._clock is not None:
            self._clock.cancel()

    async def send(self, body: bytes | None) -> tuple[int, Headers]:
        request = self._request
        if body is not None and self._own_body is None:
            self._own_body = await request.body.as_bytes()
        if self._own_body is not None:
            await request.update_body(self._own_body if body is None else body)
        self.start_clock()
        response = self.response = await self._handler(request)
        self.content = response.content
        self.content.on_eof(self.stop_clock)
        headers = response.headers.items()
        self.headers = decoded(headers) if self._decodes else list(headers)
        return response.status, self.headers

    async def read(self) -> bytes:
        data: bytes = await self.content.readany()
        return data

    async def close(self) -> None:
        self.stop_clock()
        # One that has come whole has let go of its connection, and may still be given to the client.
        if self.response is not None and not self.content.is_eof():
            self.response.close()


class _NoProtocol:
    """A reader tells its protocol to pause and to resume. This one reads only when it is asked to."""

    connected = True

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *_, **__: None


def _reader_class(aiohttp: Any) -> Callable[[Body, _Wire], Any]:
    class Reader(aiohttp.StreamReader):  # type: ignore[misc]
        """Takes the next piece of a body whenever it would wait for one."""

        def __init__(self, body: Body, wire: _Wire) -> None:
            limit = wire.content.get_read_buffer_limits()[0] if wire.content else 2**18
            super().__init__(_NoProtocol(), limit, loop=asyncio.get_running_loop())
            self._body, self._content, self._stop_clock = body, wire.content, wire.stop_clock

        async def _wait(self, func_name: str) -> None:
            if data := await self._body.read():
                self.feed_data(data)
            else:
                self.feed_eof()

        async def wait_eof(self) -> None:
            while not self.is_eof():
                await self._wait("wait_eof")

        def set_exception(self, *arguments: Any) -> None:
            """The response has been closed or released."""
            self._body.abandon()
            self._stop_clock()
            super().set_exception(*arguments)
            if self._content is not None:
                self._content.set_exception(*arguments)

    return Reader
