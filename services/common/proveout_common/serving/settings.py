"""The settings that every service's process takes from its environment."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

from proveout_common.rpc import variables
from proveout_common.rpc.own_token import is_loopback, own_token
from proveout_common.rpc.transport import LARGEST_MESSAGE
from proveout_common.rpc.variables import HostPort, misconfigured
from proveout_common.text.i18n import N_

_PORTS = {"runner": 7701, "sandbox": 7702, "judge": 7703}
_MIB = 1024 * 1024
# A worker sends a command's whole stdin in one message. The runner passes it on in pieces.
_MESSAGE_LIMITS = {"runner": LARGEST_MESSAGE // _MIB, "sandbox": 16, "judge": 16}
_LEVELS = ("debug", "info", "warning", "error")


@dataclass(frozen=True)
class Settings:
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
    """Raises Fault for settings that are wrong or unsafe."""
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
