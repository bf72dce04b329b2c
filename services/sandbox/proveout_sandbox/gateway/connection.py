"""One of an agent's connections to the gateway: HTTP/1.1 over a guest's tunnel."""

import asyncio
import json
from dataclasses import dataclass

import h11

from proveout_protos.guest_pb2 import HostFrame
from proveout_protos.model_pb2 import TunnelFrame
from proveout_sandbox.channel import Call
from proveout_sandbox.gateway.admission import LARGEST_REQUEST, Headers, Refusal, too_large

_PIECE = 64 * 1024
_LARGEST_HEAD = 64 * 1024


@dataclass
class Allowance:
    """How many more bytes of requests one gateway may hold.

    A tunnel's connections share its flow control, so one that is over this is refused, not made to wait.
    """

    left: int = 4 * LARGEST_REQUEST


class Connection:
    """Reads an agent's HTTP requests from one tunnel connection, and writes their responses."""

    def __init__(self, call: Call, number: int, allowance: Allowance) -> None:
        # The agent will send no more. Clients do that only when they no longer want the answer.
        self.hung_up: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._call = call
        self._number = number
        self._allowance = allowance
        self._held = 0
        self._overflowed = False
        self._arrived = asyncio.Event()
        self._inbox = bytearray()
        self._is_head = False
        self._http = h11.Connection(h11.SERVER, _LARGEST_HEAD)

    def deliver(self, frame: TunnelFrame) -> None:
        if self.hung_up.done():
            return
        if self.hold(len(frame.data)):
            self._inbox += frame.data
        if frame.end:
            self.hung_up.set_result(None)
        self._arrived.set()

    def hold(self, size: int) -> bool:
        """Counts bytes against the allowance until the request is over. False if they do not fit."""
        self._overflowed |= size > self._allowance.left
        if not self._overflowed:
            self._held += size
            self._allowance.left -= size
        return not self._overflowed

    async def read_head(self) -> h11.Request | None:
        self._is_head = False
        if not isinstance(event := await self._next_event(), h11.Request):
            return None
        self._is_head = event.method == b"HEAD"
        return event

    async def read_body(self, request: h11.Request) -> bytes:
        if int(dict(request.headers).get(b"content-length", 0)) > LARGEST_REQUEST:
            raise too_large()
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := await self._next_event(), h11.Data):
            body += event.data
            if len(body) > LARGEST_REQUEST:
                raise too_large()
        return bytes(body)

    async def send_head(self, status: int, headers: Headers) -> None:
        await self._send(h11.Response(status_code=status, headers=headers))

    async def send_body(self, data: bytes) -> None:
        """Waits while the agent is far behind with reading."""
        if data:
            await self._send(h11.Data(data=data))

    async def send_end(self) -> None:
        await self._send(h11.EndOfMessage())

    async def send_whole(self, status: int, headers: Headers, body: bytes) -> None:
        await self.send_head(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.send_body(b"" if self._is_head or status in (204, 304) else body)
        await self.send_end()

    async def send_error(self, status: int, message: str) -> None:
        """The gateway's own answer, in a form that both vendors' clients read. It ends the connection."""
        if self._http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            error = {"type": "proveout_gateway_error", "message": f"proveout's gateway: {message}"}
            headers = [(b"content-type", b"application/json"), (b"connection", b"close")]
            await self.send_whole(status, headers, json.dumps({"type": "error", "error": error}).encode())

    def next_request(self) -> bool:
        """Returns whether the connection can take another."""
        if self._http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            return False
        self._http.start_next_cycle()
        self._release(keep=len(self._inbox) + len(self._http.trailing_data[0]))
        return True

    async def close(self) -> None:
        self._overflowed = True
        self._release(keep=0)
        await self._call.send_data(HostFrame(tunnel=TunnelFrame(connection=self._number, end=True)), 0)

    def _release(self, keep: int) -> None:
        self._allowance.left += self._held - keep
        self._held = keep

    async def _next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                while not (self._inbox or self._overflowed or self.hung_up.done()):
                    self._arrived.clear()
                    await self._arrived.wait()
                if self._overflowed:
                    raise too_large()
                self._http.receive_data(bytes(self._inbox))
                self._inbox.clear()
        except h11.RemoteProtocolError as error:
            raise Refusal(error.error_status_hint, "The request is not valid HTTP/1.1.") from None
        return event

    async def _send(self, event: h11.Event) -> None:
        data = self._http.send(event) or b""
        for start in range(0, len(data), _PIECE):
            frame = TunnelFrame(connection=self._number, data=data[start : start + _PIECE])
            await self._call.send_data(HostFrame(tunnel=frame), len(frame.data))
