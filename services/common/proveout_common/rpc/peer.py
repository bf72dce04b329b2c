"""Where a remote service is, and channels to it that carry the token."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import grpc

from proveout_common.rpc import variables
from proveout_common.rpc.addresses import HostPort
from proveout_common.rpc.faults import ERROR_TRAILER, Fault
from proveout_common.rpc.transport import GRPC_OPTIONS, KEEPALIVE_OPTIONS
from proveout_common.rpc.variables import is_loopback, own_token
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT

SERVICES = ("runner", "sandbox", "judge")

_TLS_SCHEME = "grpcs://"
WAIT_VARIABLE = "PROVEOUT_SERVICE_WAIT_SECONDS"
_OPTIONS = (
    *GRPC_OPTIONS,
    *KEEPALIVE_OPTIONS,
    # gRPC also takes this as the time that a connection may take to open.
    ("grpc.min_reconnect_backoff_ms", 5_000),
    # A new channel gets a new connection, which a load balancer may give to another replica.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
)


@dataclass(frozen=True)
class Address:
    place: HostPort
    tls: bool

    def __str__(self) -> str:
        return f"{_TLS_SCHEME if self.tls else ''}{self.place}"


def address_variable(service: str) -> str:
    return f"PROVEOUT_{service.upper()}_ADDRESS"


def parse_address(text: str) -> Address | None:
    text = text.strip()
    place = variables.host_and_port(text.removeprefix(_TLS_SCHEME if "s://" in text else "grpc://"))
    return Address(place, text.startswith(_TLS_SCHEME)) if place and place.port else None


@dataclass(frozen=True)
class Peer:
    """A remote service: its addresses, and what a channel to it needs."""

    service: str
    addresses: tuple[Address, ...]
    token: str = field(repr=False)
    # None means the usual public authorities.
    authorities: bytes | None = field(repr=False)
    # How long to wait for it: before its first answer, and after.
    first_wait: float
    later_wait: float

    def __str__(self) -> str:
        return ", ".join(map(str, self.addresses))

    def channel(self, address: Address, ip: str = "") -> grpc.Channel:
        return cast(grpc.Channel, self._open(grpc, address, ip))

    def aio_channel(self, address: Address, ip: str = "") -> grpc.aio.Channel:
        return cast(grpc.aio.Channel, self._open(grpc.aio, address, ip))

    def _open(self, library: Any, address: Address, ip: str) -> "_Signed":
        """Opens a channel. With `ip` it goes to that host, whose certificate must still fit the name."""
        host = f"{'ipv6' if ':' in ip else 'ipv4'}:{HostPort(ip, address.place.port)}"
        target = host if ip else f"dns:///{address.place}"
        options = (*_OPTIONS, ("grpc.default_authority", str(address.place)))
        if not address.tls:
            return _Signed(library.insecure_channel(target, options), self.token)
        credentials = grpc.ssl_channel_credentials(self.authorities)
        return _Signed(library.secure_channel(target, credentials, options), self.token)

    def unreachable(self, detail: str) -> Fault:
        """The Fault for when it does not answer."""
        message = N_(
            "The {service} service at {address} does not answer ({detail}). "
            "Check that it runs, that the address starts with grpcs:// exactly if it has TLS, "
            "and that PROVEOUT_TLS_CA names its certificate's authority."
        )
        return Fault(
            f"{self.service}-unavailable",
            message.format(service=self.service, address=self, detail=detail[-300:].strip().rstrip(".")),
            status=grpc.StatusCode.UNAVAILABLE,
            scope=FAILURE_SCOPE_EXPERIMENT,
        )


def find_peer(service: str, environ: Mapping[str, str], addresses: str | None = None) -> Peer | None:
    """The remote service that the settings name, or None. Raises Fault if they are wrong."""
    name = address_variable(service)
    parsed = []
    for entry in variables.listed(environ.get(name, "") if addresses is None else addresses):
        if (address := parse_address(entry)) is None:
            message = N_("Write each address in {name} as host:port, or as grpcs://host:port for TLS.")
            raise variables.misconfigured(message.format(name=name))
        parsed.append(address)
    if not parsed:
        return None
    if service == "runner" and len(parsed) > 1:
        raise variables.misconfigured(N_("A run lives in one runner, so give the runner one address."))
    tokens = variables.tokens(environ, service)
    # The user's own token opens this host's services, so no other host is sent it.
    if not tokens and all(is_loopback(address.place) for address in parsed):
        tokens = [own_token(environ)]
    return Peer(
        service,
        tuple(dict.fromkeys(parsed)),
        token=next(iter(tokens), ""),
        authorities=variables.pem(environ, "PROVEOUT_TLS_CA") if any(a.tls for a in parsed) else None,
        first_wait=variables.number(environ, WAIT_VARIABLE, 5),
        later_wait=variables.number(environ, WAIT_VARIABLE, 60),
    )


def is_broken_link(failure: grpc.RpcError) -> bool:
    """Whether a call failed for want of a server, and not by a server's decision."""
    call = cast(grpc.Call, failure)
    trailers = cast("tuple[tuple[str, bytes], ...]", call.trailing_metadata() or ())
    return call.code() == grpc.StatusCode.UNAVAILABLE and all(key != ERROR_TRAILER for key, _ in trailers)


class _Signed:
    """A channel whose calls carry a token. gRPC's own call credentials work only over TLS."""

    def __init__(self, channel: Any, token: str) -> None:
        self._channel = channel
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._channel, name)
        if name not in ("unary_unary", "unary_stream", "stream_unary", "stream_stream"):
            return member
        return lambda *args, **options: _SignedMethod(member(*args, **options), self._metadata)


class _SignedMethod:
    def __init__(self, method: Any, metadata: tuple[tuple[str, str], ...]) -> None:
        self._method = method
        self._metadata = metadata

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._method(*args, metadata=self._metadata, **options)

    @property
    def future(self) -> Callable[..., Any]:
        return _SignedMethod(self._method.future, self._metadata)
