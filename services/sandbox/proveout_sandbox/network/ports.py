"""Ports on a sandbox's loopback whose connections the broker serves: its proxy, and named ports of the host.

What a sandbox sends is untrusted, so its connections and what each holds are bounded.
"""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeAlias

from proveout_common.host.logs import log
from proveout_common.rpc.addresses import HostPort
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.guest_pb2 import HostFrame, Listen
from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox import faults
from proveout_sandbox.channel import Call, Channel
from proveout_sandbox.network.connection import Connection
from proveout_sandbox.network_policy import Route, is_online, named_loopback

# A guest has at most 512, but some that it has closed may still be ending here.
_MOST_CONNECTIONS = 1024
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_OWN_HOSTS = "localhost,127.0.0.1,::1,0.0.0.0"

_Server: TypeAlias = Callable[[Connection], Awaitable[None]]


class Ports:
    """The ports that the broker serves in one sandbox. They close when its channel ends."""

    def __init__(self, channel: Channel, environ: Mapping[str, str]) -> None:
        self._channel = channel
        self._environ = environ
        self._listening: list[asyncio.Task[None]] = []

    async def open(self, settings: SandboxSettings, route: Route) -> dict[str, str]:
        """Opens the ports that the settings ask for. Returns the variables that name the proxy."""
        for address in named_loopback(settings).values() if route.has_own_loopback else ():
            try:
                await self._listen(address.port, functools.partial(_forward, address))
            except Fault as fault:
                if fault.code != "permission-denied":
                    raise
                message = N_("This sandbox cannot have the port of {address}. Serve it on one above 1023.")
                raise faults.bad_setting(message.format(address=address)) from None
        if not (route.needs_proxy and is_online(settings)):
            return {}
        url = f"http://127.0.0.1:{await self._listen(0, functools.partial(self._proxy, settings))}"
        own = dict.fromkeys(("no_proxy", "NO_PROXY"), _OWN_HOSTS)
        return dict.fromkeys(_PROXY_VARIABLES, url) | own | {"NODE_USE_ENV_PROXY": "1"}

    async def closed(self) -> None:
        """Waits, once the channel has ended, until no connection is left."""
        await asyncio.gather(*self._listening)

    async def _proxy(self, settings: SandboxSettings, connection: Connection) -> None:
        # Most sandboxes never use it, and its imports take time.
        from proveout_sandbox.network.proxy import Proxy

        await Proxy(connection, settings, self._environ).serve()

    async def _listen(self, port: int, server: _Server) -> int:
        with contextlib.ExitStack() as ending:
            call = ending.enter_context(self._channel.call(HostFrame(listen=Listen(port=port))))
            port = (await call.receive()).tunnel_port
            if not 0 < port < 65536:
                raise self._channel.breached("a tunnel had no port")
            self._listening.append(asyncio.create_task(self._accept(call, server, ending.pop_all())))
        return port

    async def _accept(self, call: Call, server: _Server, ending: contextlib.ExitStack) -> None:
        connections: dict[int, Connection] = {}
        serving: dict[int, asyncio.Task[None]] = {}

        async def serve(number: int) -> None:
            try:
                await server(connections[number])
            except* OSError:
                pass
            except* Exception as errors:
                log().error("connection failed", exc_info=errors)
            await connections[number].close()
            del connections[number], serving[number]

        with ending, contextlib.suppress(Fault):
            while not (answer := await call.receive()).last:
                frame, number = answer.tunnel, answer.tunnel.connection
                if connection := connections.get(number):
                    if not connection.deliver(frame):
                        self._channel.breached("it ignored flow control")
                elif frame.data or frame.end or frame.credit:
                    continue
                elif len(connections) < _MOST_CONNECTIONS:
                    connections[number] = Connection(call, number)
                    serving[number] = asyncio.create_task(serve(number))
                else:
                    await Connection(call, number).close()
        for task in serving.values():
            task.cancel()
        await asyncio.gather(*serving.values(), return_exceptions=True)


async def _forward(address: HostPort, connection: Connection) -> None:
    reader, writer = await asyncio.open_connection(*address)
    with contextlib.closing(writer):
        await connection.join(reader, connection.send_to(writer))
