"""Patches httpx, or httpx2, which has the same shape.

A transport of the user's own gets a request first, since it may sign it, or be an application that asks a
model itself. Only if no patched client below it carries a model request is its answer taken for a model's.
"""

import functools
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from proveout._worker.patches.http_clients import Exchange, Listener, Outgoing
from proveout._worker.patches.http_clients.carrying import (
    Below,
    Body,
    Headers,
    Sending,
    Wire,
    carry,
    decoded,
    run_now,
    without,
)


def patch(httpx: Any, listener: Listener) -> None:
    # httpx2 can stand in for httpx.
    if hasattr(httpx.HTTPTransport, "_is_proveouts"):
        return
    httpx.HTTPTransport._is_proveouts = True
    sync, concurrent = _wires(httpx)
    handle, handle_async = httpx.HTTPTransport.handle_request, httpx.AsyncHTTPTransport.handle_async_request

    @functools.wraps(handle)
    def handle_request(self: Any, request: Any) -> Any:
        with Sending():
            if (exchange := listener.meet(_outgoing(httpx, request))) is None:
                return handle(self, request)
            return run_now(sync(functools.partial(handle, self), request).carry(exchange))

    @functools.wraps(handle_async)
    async def handle_async_request(self: Any, request: Any) -> Any:
        with Sending():
            if (exchange := listener.meet(_outgoing(httpx, request))) is None:
                return await handle_async(self, request)
            return await concurrent(functools.partial(handle_async, self), request).carry(exchange)

    httpx.HTTPTransport.handle_request = handle_request
    httpx.AsyncHTTPTransport.handle_async_request = handle_async_request

    class Custom:
        """Stands before a transport of the user's own."""

        def __init__(self, transport: Any) -> None:
            self._transport = transport

        def __getattr__(self, name: str) -> Any:
            return getattr(self._transport, name)

        def handle_request(self, request: Any) -> Any:
            return run_now(sync(self._transport.handle_request, request).send_first(listener))

        async def handle_async_request(self, request: Any) -> Any:
            return await concurrent(self._transport.handle_async_request, request).send_first(listener)

    def choosing(choose: Callable[[Any, Any], Any], stock: type) -> Callable[[Any, Any], Any]:
        @functools.wraps(choose)
        def transport_for_url(self: Any, url: Any) -> Any:
            transport = choose(self, url)
            is_of_interest = type(transport) is not stock and listener.may_be_a_models("POST", str(url))
            return Custom(transport) if is_of_interest else transport

        return transport_for_url

    for client, stock in ((httpx.Client, httpx.HTTPTransport), (httpx.AsyncClient, httpx.AsyncHTTPTransport)):
        client._transport_for_url = choosing(client._transport_for_url, stock)


def _outgoing(httpx: Any, request: Any, sent_at: float | None = None) -> Outgoing:
    body = b"".join(request.stream) if isinstance(request.stream, httpx.ByteStream) else None
    return Outgoing(request.method, str(request.url), request.headers, body, sent_at)


class _Wire(Wire):
    httpx: Any
    stream_class: Callable[[Body, "_Wire"], Any]

    def __init__(self, handle: Callable[[Any], Any], request: Any) -> None:
        self._handle = handle
        self._request = request
        self._response: Any = None
        # Whether a transport of the user's has answered, and that response is still to be used.
        self._is_answered = False
        self._pieces: Any = None

    async def carry(self, exchange: Exchange) -> Any:
        status, headers, body, is_live = await carry(exchange, self)
        return self.httpx.Response(
            status,
            headers=[(name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers],
            stream=self.stream_class(body, self),
            extensions=self._response.extensions if is_live else None,
        )

    async def send_first(self, listener: Listener) -> Any:
        """Lets a transport of the user's answer, and then carries the request unless a lower layer has."""
        request = _outgoing(self.httpx, self._request, time.monotonic())
        with Below() as below:
            await self._call(self._request)
        if below.saw_a_request or (exchange := listener.meet(request)) is None:
            return self._response
        self._is_answered = True
        return await self.carry(exchange)

    async def send(self, body: bytes | None) -> tuple[int, Headers]:
        request = self._request
        if body is not None:
            kept = without(request.headers.multi_items(), ("content-length",))
            request = self.httpx.Request(
                request.method, request.url, headers=kept, content=body, extensions=request.extensions
            )
        if not self._is_answered:
            await self._call(request)
        response, self._is_answered = self._response, False
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in response.headers.raw]
        if hasattr(response, "_content"):
            stream, headers = self.httpx.ByteStream(response.content), decoded(headers)
        else:
            stream = response.stream
        self._pieces = iter(stream) if self.is_sync else aiter(stream)
        return response.status_code, headers

    async def _call(self, request: Any) -> None:
        self._response = self._handle(request) if self.is_sync else await self._handle(request)

    async def read(self) -> bytes:
        while True:
            piece = next(self._pieces, None) if self.is_sync else await anext(self._pieces, None)
            if piece is None or piece:
                return piece or b""

    async def close(self) -> None:
        pieces = self._pieces
        if self._response is None:
            return
        if self.is_sync:
            self._response.close()
            return
        await self._response.aclose()
        # Left to the collector, it would be closed in a task of whichever attempt runs then.
        if hasattr(pieces, "aclose") and not getattr(pieces, "ag_running", False):
            await pieces.aclose()


def _wires(module: Any) -> tuple[type[_Wire], type[_Wire]]:
    """The sync wire and the async one, whose streams must be of that library's own classes."""

    class Stream(module.SyncByteStream):  # type: ignore[misc]
        def __init__(self, body: Body, wire: _Wire) -> None:
            self._body, self._wire = body, wire

        def __iter__(self) -> Iterator[bytes]:
            while data := run_now(self._body.read()):
                yield data

        def close(self) -> None:
            self._body.abandon()
            run_now(self._wire.close())

    class AsyncStream(module.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, body: Body, wire: _Wire) -> None:
            self._body, self._wire = body, wire

        async def __aiter__(self) -> AsyncIterator[bytes]:
            while data := await self._body.read():
                yield data

        async def aclose(self) -> None:
            self._body.abandon()
            await self._wire.close()

    class SyncWire(_Wire):
        is_sync, httpx, stream_class = True, module, Stream

    class AsyncWire(_Wire):
        is_sync, httpx, stream_class = False, module, AsyncStream

    return SyncWire, AsyncWire
