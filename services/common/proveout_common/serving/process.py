"""A service's life as a process: it reads its settings, serves until a signal comes, drains and stops."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import grpc
import uvloop

from proveout_common.host.logs import log, log_to_stdout
from proveout_common.host.version import VERSION
from proveout_common.rpc import variables
from proveout_common.rpc.addresses import HostPort
from proveout_common.rpc.transport import GRPC_OPTIONS, KEEPALIVE_OPTIONS, LARGEST_MESSAGE
from proveout_common.rpc.variables import is_loopback, misconfigured, own_token
from proveout_common.serving.gate import Gate
from proveout_common.serving.metrics import Metrics, Reading, answering
from proveout_common.serving.server import Service, register_all
from proveout_common.text.i18n import N_, sentences

_PORTS = {"runner": 7701, "sandbox": 7702, "judge": 7703}
_MIB = 1024 * 1024
# A worker sends a command's whole stdin in one message. The runner passes it on in pieces.
_MESSAGE_LIMITS = {"runner": LARGEST_MESSAGE // _MIB, "sandbox": 16, "judge": 16}
_LEVELS = ("debug", "info", "warning", "error")
# How long to wait for the answers that closing the services has just given, such as a run's result.
_LAST_ANSWERS = 2.0


@dataclass(frozen=True)
class Settings:
    """What every service's process takes from its environment."""

    service: str
    listen: HostPort
    is_loopback: bool
    http_listen: HostPort | None
    tokens: list[str] = field(repr=False)
    # The private key and the certificate chain.
    tls: tuple[bytes, bytes] | None = field(repr=False)
    drain_seconds: float
    largest_message: int
    log_level: int


def read_settings(service: str, environ: Mapping[str, str]) -> Settings:
    """Reads the settings. Raises Fault for those that are wrong or unsafe."""
    listen = _place(environ, "PROVEOUT_LISTEN") or HostPort("127.0.0.1", _PORTS[service])
    tokens, on_loopback = variables.tokens(environ, service), is_loopback(listen)
    if not (tokens or on_loopback):
        message = N_(
            "Other hosts could reach {address}, and no token is set. Set PROVEOUT_TOKEN, "
            "or listen on 127.0.0.1. `openssl rand -hex 24` makes a token."
        )
        raise misconfigured(message.format(address=listen))
    level = environ.get("PROVEOUT_LOG_LEVEL", "").strip().lower() or "info"
    if level not in _LEVELS:
        raise misconfigured(N_("Set PROVEOUT_LOG_LEVEL to debug, info, warning or error."))
    megabytes = variables.number(environ, "PROVEOUT_MAX_MESSAGE_MB", _MESSAGE_LIMITS[service], least=1)
    return Settings(
        service,
        listen,
        on_loopback,
        _place(environ, "PROVEOUT_HTTP_LISTEN"),
        tokens or [own_token(environ)],
        _tls(environ),
        drain_seconds=variables.number(environ, "PROVEOUT_DRAIN_SECONDS", 25),
        largest_message=int(min(megabytes * _MIB, LARGEST_MESSAGE)),
        log_level=logging.getLevelNamesMapping()[level.upper()],
    )


def _place(environ: Mapping[str, str], name: str) -> HostPort | None:
    text = environ.get(name, "").strip()
    place = variables.host_and_port(text)
    if text and place is None:
        raise misconfigured(N_("Write {name} as host:port, such as 0.0.0.0:7700.").format(name=name))
    return place


def _tls(environ: Mapping[str, str]) -> tuple[bytes, bytes] | None:
    key, chain = variables.pem(environ, "PROVEOUT_TLS_KEY"), variables.pem(environ, "PROVEOUT_TLS_CERT")
    if key is None and chain is None:
        return None
    if key is None or chain is None:
        raise misconfigured(N_("TLS needs both PROVEOUT_TLS_CERT and PROVEOUT_TLS_KEY."))
    return key, chain


@dataclass(frozen=True)
class Offer:
    services: Sequence[Service]
    # The methods that a drain refuses, and whose calls it waits for.
    new_work: Collection[str]
    readings: Sequence[Reading] = ()
    # Whether there is work that outlives its call, for which a drain waits too.
    is_busy: Callable[[], bool] = lambda: False


def run_service(name: str, offer: Callable[[Mapping[str, str]], Offer], environ: Mapping[str, str]) -> None:
    """Serves until a signal comes and the work has drained. Raises Fault if it cannot start."""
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
    """The Fault for an address that cannot be bound. It names each cause, since gRPC does not say which."""
    message = N_("Nothing can listen on {address}: it is taken, or not this host's. Change {name}.")
    keys = N_("Or else PROVEOUT_TLS_KEY has a password, or is not the key of PROVEOUT_TLS_CERT.")
    return misconfigured(sentences(message.format(address=place, name=name), keys if tls else ""))
