"""A service's life as a process: it listens, serves until a signal comes, drains and stops."""

import asyncio
import contextlib
import signal
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import grpc
import uvloop

from proveout_common.host.logs import log, log_to_stdout
from proveout_common.host.version import VERSION
from proveout_common.rpc.transport import GRPC_OPTIONS, KEEPALIVE_OPTIONS
from proveout_common.rpc.variables import HostPort, misconfigured
from proveout_common.serving.gate import Gate
from proveout_common.serving.metrics import Metrics, Reading
from proveout_common.serving.probes import answering
from proveout_common.serving.server import Service, register_all
from proveout_common.serving.settings import Settings, read_settings
from proveout_common.text.i18n import N_

# For the answers that closing the services has just given, such as a run's result.
_LAST_ANSWERS = 2.0


@dataclass(frozen=True)
class Offer:
    """What one process serves."""

    services: Sequence[Service]
    # The methods that a drain refuses, and whose calls it waits for.
    new_work: Collection[str]
    readings: Sequence[Reading] = ()
    # Whether there is work that outlives its call, for which a drain waits too.
    is_busy: Callable[[], bool] = lambda: False


def run_service(name: str, offer: Callable[[Mapping[str, str]], Offer], environ: Mapping[str, str]) -> None:
    """Returns when it has drained. Raises Fault if it cannot start."""
    settings = read_settings(name, environ)
    log_to_stdout(name, settings.log_level)

    async def main() -> None:
        await _serve(settings, offer(environ))

    uvloop.run(main())


async def _serve(settings: Settings, offer: Offer) -> None:
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    metrics = Metrics(settings.service, offer.readings)
    gate = Gate(settings.service, settings.tokens, offer.new_work, metrics)
    server = grpc.aio.server(interceptors=[gate], options=_options(settings))
    health = await register_all(server, offer.services)
    async with contextlib.AsyncExitStack() as exits:
        http = None
        if settings.http_listen:
            try:
                probes = answering(settings.http_listen, lambda: not gate.draining, metrics.text)
                http = str(await exits.enter_async_context(probes))
            except OSError:
                raise _cannot_listen(settings.http_listen, "PROVEOUT_HTTP_LISTEN") from None
        exits.push_async_callback(server.stop, _LAST_ANSWERS)
        for service in reversed(offer.services):
            exits.push_async_callback(service.close)
        address = _listen(server, settings)
        await server.start()
        log().info("serving", address=str(address), http=http, tls=bool(settings.tls), version=VERSION)
        if not (settings.tls or settings.is_loopback):
            log().warning("no TLS: tokens and evidence cross the network as they are")

        await signals.get()
        gate.draining = True
        metrics.draining.set(1)
        await health.enter_graceful_shutdown()
        log().info("draining", seconds=settings.drain_seconds)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(settings.drain_seconds):
                while (gate.working or offer.is_busy()) and signals.empty():
                    await asyncio.sleep(0.05)
        log().info("stopping", cuts_work=bool(gate.working or offer.is_busy()))
    log().info("stopped")


def _options(settings: Settings) -> list[tuple[str, int]]:
    own = {"grpc.max_receive_message_length": settings.largest_message, "grpc.so_reuseport": 0}
    return list((dict(GRPC_OPTIONS) | dict(KEEPALIVE_OPTIONS) | own).items())


def _listen(server: grpc.aio.Server, settings: Settings) -> HostPort:
    place = settings.listen
    try:
        if settings.tls:
            port = server.add_secure_port(str(place), grpc.ssl_server_credentials([settings.tls]))
        else:
            port = server.add_insecure_port(str(place))
    except RuntimeError:
        raise _cannot_listen(place, "PROVEOUT_LISTEN", tls=bool(settings.tls)) from None
    return HostPort(place.host, port)


def _cannot_listen(place: HostPort, name: str, *, tls: bool = False) -> Exception:
    """gRPC does not say why."""
    message = N_("Nothing can listen on {address}: it is taken, or not this host's. Change {name}.")
    keys = N_("Or else PROVEOUT_TLS_KEY has a password, or is not the key of PROVEOUT_TLS_CERT.")
    return misconfigured(f"{message.format(address=place, name=name)} {keys if tls else ''}".strip())
