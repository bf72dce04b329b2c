"""The HTTP proxy by which a sandbox with no network of its own reaches the internet.

It judges the addresses that a name resolves to, and connects to the very ones that it judged.
"""

import asyncio
import base64
import contextlib
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

import h11

from proveout_common.rpc.addresses import HostPort, parse_address, proxy_for
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox.network.connection import Connection, Streams
from proveout_sandbox.network_policy import closed_networks, named_addresses, resolve
from proveout_sandbox.threads import in_daemon_thread

_CONNECT_TIMEOUT = 15.0
_LARGEST_HEAD = 64 * 1024
_PORTS = {"http": 80, "https": 443}
_NOT_PASSED_ON = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")


class _Refusal(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Proxy:
    """Serves one connection: a CONNECT, or one plain request."""

    def __init__(self, connection: Connection, settings: SandboxSettings, environ: Mapping[str, str]) -> None:
        self._connection = connection
        self._settings = settings
        self._environ = environ
        self._http = h11.Connection(h11.SERVER, _LARGEST_HEAD)

    async def serve(self) -> None:
        try:
            if not isinstance(request := await self._next_event(), h11.Request):
                return
            url, target = _destination(request)
            onward = await self._onward_proxy(url)
            reader, writer = await self._connect(target, onward)
        except _Refusal as refusal:
            body = f"proveout's proxy: {refusal}\n".encode()
            head = f"HTTP/1.1 {refusal.status.value} {refusal.status.phrase}\r\nConnection: close\r\n"
            await self._connection.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            return
        with contextlib.closing(writer):
            if request.method == b"CONNECT":
                await self._tunnel(target, onward, reader, writer)
            else:
                passed = _passed_on(request, url, target, onward)
                await self._connection.join(reader, self._send_request(passed, writer))

    async def _tunnel(
        self,
        target: HostPort,
        onward: SplitResult | None,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        answer = b"HTTP/1.1 200 OK\r\n\r\n"
        if onward:
            headers = [(b"Host", str(target).encode()), *_login(onward)]
            answer = await _ask(
                h11.Request(method="CONNECT", target=str(target), headers=headers), reader, writer
            )
        await self._connection.write(answer)
        # After a refusal, the other proxy would take what follows for a request that nobody has judged.
        if answer.split()[1:2] == [b"200"]:
            writer.write(self._http.trailing_data[0])
            await self._connection.join(reader, self._connection.send_to(writer))

    async def _next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self._connection.read())
        except h11.RemoteProtocolError:
            raise _Refusal(HTTPStatus.BAD_REQUEST, "The request is not valid HTTP/1.1.") from None
        return event

    async def _send_request(self, request: h11.Request, writer: asyncio.StreamWriter) -> None:
        """Forwards one request and no more, since the next could be for another server."""
        http = h11.Connection(h11.CLIENT)
        event: object = request
        with contextlib.suppress(_Refusal):
            while isinstance(event, h11.Request | h11.Data | h11.EndOfMessage):
                writer.write(http.send(event) or b"")
                await writer.drain()
                if isinstance(event, h11.EndOfMessage):
                    break
                event = await self._next_event()
            # A client hangs up only when it no longer wants the answer.
            while await self._connection.read():
                pass
        writer.close()

    async def _onward_proxy(self, url: SplitResult) -> SplitResult | None:
        """The next proxy: the one that the sandbox's own variables name, or else the host's."""
        own, hosts = proxy_for(url, self._settings.env), proxy_for(url, self._environ)
        if not (named := own or hosts):
            return None
        try:
            proxy = urlsplit(named)
            address = _address_of(proxy)
        except (ValueError, KeyError):
            message = "The proxy variables must hold an http:// or https:// URL."
            raise _Refusal(HTTPStatus.BAD_GATEWAY, message) from None
        if named != hosts:
            await in_daemon_thread(self._open_addresses, address)
        return proxy

    async def _connect(self, target: HostPort, onward: SplitResult | None) -> Streams:
        # Behind another proxy, it may be that only that one can resolve a name.
        addresses = await in_daemon_thread(self._open_addresses, target)
        if onward:
            return await _first_connection([_address_of(onward)], tls=onward.scheme == "https")
        if not addresses:
            raise _Refusal(HTTPStatus.BAD_GATEWAY, f"The name {target.host} was not found.")
        return await _first_connection(addresses)

    def _open_addresses(self, target: HostPort) -> list[HostPort]:
        """Those of a host that the sandbox may reach. Refuses one that has only others. Blocks."""
        is_local = f".{target.host}".rstrip(".").endswith(".localhost")
        found = resolve("localhost" if is_local else target.host)
        closed = closed_networks()
        named = [one.host for one in named_addresses(self._settings) if one.port == target.port]
        opened = {address for host in named for address in resolve(host)}
        allowed = [one for one in found if one in opened or not any(one in block for block in closed)]
        if found and not allowed:
            raise _Refusal(
                HTTPStatus.FORBIDDEN,
                f"{target} is closed to sandboxes. "
                f'To open it, give the experiment\'s sandbox network=["*", "{target}"].',
            )
        return [HostPort(str(address), target.port) for address in allowed]


def _destination(request: h11.Request) -> tuple[SplitResult, HostPort]:
    is_tunnel = request.method == b"CONNECT"
    with contextlib.suppress(ValueError, KeyError):
        url = urlsplit(("https://" if is_tunnel else "") + request.target.decode())
        if is_tunnel or url.scheme == "http":
            return url, _address_of(url)
    raise _Refusal(HTTPStatus.BAD_REQUEST, "A request must be a CONNECT, or name an http:// URL.")


def _address_of(url: SplitResult) -> HostPort:
    """The host and port that a request asks for. Raises ValueError or KeyError.

    What passes means the same to any other proxy.
    """
    usual_port = _PORTS[url.scheme]
    address = parse_address(str(HostPort((url.hostname or "").removesuffix("."), url.port or usual_port)))
    if not address:
        raise ValueError(url.hostname)
    return address


def _passed_on(
    request: h11.Request, url: SplitResult, target: HostPort, onward: SplitResult | None
) -> h11.Request:
    host = str(target).removesuffix(":80")
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    headers = [(b"Host", host.encode()), (b"Connection", b"close"), *_login(onward)]
    headers += [pair for pair in request.headers.raw_items() if pair[0].lower() not in _NOT_PASSED_ON]
    return h11.Request(
        method=request.method, target=f"http://{host}{path}" if onward else path, headers=headers
    )


def _login(proxy: SplitResult | None) -> list[tuple[bytes, bytes]]:
    if not (proxy and proxy.username):
        return []
    secret = unquote_to_bytes(f"{proxy.username}:{proxy.password or ''}")
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(secret))]


async def _ask(request: h11.Request, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bytes:
    """Another proxy's answer to a CONNECT, as its status line alone."""
    writer.write(h11.Connection(h11.CLIENT).send(request) or b"")
    try:
        head = await reader.readuntil(b"\r\n\r\n")
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        head = b"HTTP/1.1 502 Bad Gateway"
    return head.partition(b"\r\n")[0] + b"\r\n\r\n"


async def _first_connection(addresses: Sequence[HostPort], *, tls: bool = False) -> Streams:
    for address in addresses:
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                return await asyncio.open_connection(*address, ssl=tls or None)
        except OSError as error:
            reason = error.strerror or "no answer"
    message = N_("{engine_words} cannot be reached: {reason}.")
    raise _Refusal(HTTPStatus.BAD_GATEWAY, message.format(engine_words=addresses[-1], reason=reason))
