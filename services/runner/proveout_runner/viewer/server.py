"""A small HTTP/1.1 server for reading: on loopback, under a loopback name, and behind a token.

The token is the first folder of every path. A cookie would be sent to each other port of this host too,
whoever listens there. It is new at each start, since an open page goes on asking the port that was ours.
"""

import asyncio
import contextlib
import hmac
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from http import HTTPStatus
from typing import NamedTuple

import h11

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import _
from proveout_runner.viewer.rendering import SERVED_POLICY

_USUAL_PORT = 7683
_LOOPBACK = "127.0.0.1"
# Any other name may be a web site's that points here. Any port is fine: a tunnel changes it.
_OWN_HOST = re.compile(rb"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_LONGEST_HEAD = 64 * 1024
_MOST_CONNECTIONS = 128
_IDLE_SECONDS = 60
_HEADERS = (
    ("Content-Security-Policy", f"{SERVED_POLICY}; frame-ancestors 'none'"),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "no-referrer"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Cache-Control", "no-cache"),
    ("Allow", "GET, HEAD"),
)


class Response(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK


# From a request's target and cookies.
Answer = Callable[[str, str], Awaitable[Response]]


@contextlib.asynccontextmanager
async def listening(port: int | None, answer: Answer) -> AsyncIterator[str]:
    """Serves until the block ends, and yields its URL. With no port: the usual one, or else any."""
    connections: set[asyncio.Task[None]] = set()
    token = secrets.token_hex(16)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(connections) >= _MOST_CONNECTIONS:
            writer.close()
            return
        connections.add(task := asyncio.create_task(_converse(reader, writer, token, answer)))
        task.add_done_callback(connections.discard)
        task.add_done_callback(lambda _task: writer.close())

    server = await _bind(accept, port)
    try:
        yield f"http://{_LOOPBACK}:{server.sockets[0].getsockname()[1]}/{token}/"
    finally:
        server.close()
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)


async def _bind(
    accept: Callable[[asyncio.StreamReader, asyncio.StreamWriter], None], port: int | None
) -> asyncio.Server:
    if port is None:
        with contextlib.suppress(OSError):
            return await asyncio.start_server(accept, _LOOPBACK, _USUAL_PORT)
    try:
        return await asyncio.start_server(accept, _LOOPBACK, port or 0)
    except OSError as error:
        message = _(
            "Port {port} cannot be opened ({reason}). Choose another, or leave out --port to take a free one."
        )
        reason = (error.strerror or "").rpartition(": ")[2]
        raise Fault("port-unavailable", message.format(port=port or 0, reason=reason)) from error


async def _converse(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, token: str, answer: Answer
) -> None:
    http = h11.Connection(h11.SERVER, _LONGEST_HEAD)
    with contextlib.suppress(OSError, TimeoutError, h11.LocalProtocolError):
        try:
            while isinstance(request := await _next_event(http, reader), h11.Request):
                await _send(http, writer, await _respond(request, token, answer), request.method != b"HEAD")
                # A request with a body ends the connection, so that no body is ever read.
                if not isinstance(http.next_event(), h11.EndOfMessage) or http.our_state is not h11.DONE:
                    return
                http.start_next_cycle()
        except h11.RemoteProtocolError as error:
            await _send(http, writer, _refusal(HTTPStatus(error.error_status_hint), "This is not HTTP."))


async def _next_event(http: h11.Connection, reader: asyncio.StreamReader) -> object:
    async with asyncio.timeout(_IDLE_SECONDS):
        while (event := http.next_event()) is h11.NEED_DATA:
            http.receive_data(await reader.read(_LONGEST_HEAD))
    return event


async def _respond(request: h11.Request, token: str, answer: Answer) -> Response:
    headers = dict(request.headers)
    if not _OWN_HOST.fullmatch(headers.get(b"host", b"")):
        return _refusal(HTTPStatus.FORBIDDEN, "The viewer answers only as localhost or 127.0.0.1.")
    folder = f"/{token}/".encode()
    if not hmac.compare_digest(request.target[: len(folder)], folder):
        why = "Open the whole link that `proveout view` printed. It has a token, which is new at each start."
        return _refusal(HTTPStatus.FORBIDDEN, why)
    if request.method not in (b"GET", b"HEAD"):
        return _refusal(HTTPStatus.METHOD_NOT_ALLOWED, "The viewer only reads.")
    target = request.target[len(folder) - 1 :].decode("latin-1")
    return await answer(target, headers.get(b"cookie", b"").decode("latin-1"))


def _refusal(status: HTTPStatus, why: str) -> Response:
    return Response(f"{why}\n".encode(), status=status)


async def _send(
    http: h11.Connection, writer: asyncio.StreamWriter, response: Response, with_body: bool = True
) -> None:
    headers = [("Content-Type", response.content_type), ("Content-Length", str(len(response.body)))]
    head = h11.Response(
        status_code=response.status.value, reason=response.status.phrase, headers=[*headers, *_HEADERS]
    )
    events = [head, h11.Data(response.body), h11.EndOfMessage()] if with_body else [head, h11.EndOfMessage()]
    if writer.is_closing():
        raise ConnectionResetError
    writer.write(b"".join(http.send(event) or b"" for event in events))
    async with asyncio.timeout(_IDLE_SECONDS):
        await writer.drain()
