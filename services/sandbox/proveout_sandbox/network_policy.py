"""Which addresses are closed to a sandbox, and which its settings open."""

import ipaddress
import os
import socket
from dataclasses import dataclass
from typing import Protocol, TypeAlias, runtime_checkable

from proveout_common.rpc.addresses import HostPort, is_loopback, parse_address
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox import faults

IpAddress: TypeAlias = ipaddress.IPv4Address | ipaddress.IPv6Address
Network: TypeAlias = ipaddress.IPv4Network | ipaddress.IPv6Network


def _networks(*blocks: str) -> list[Network]:
    return [ipaddress.ip_network(block) for block in blocks]


PRIVATE = _networks("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")
_ALWAYS_CLOSED = _networks(
    *("0.0.0.0/8", "127.0.0.0/8", "::/96"),
    # Multicast and broadcast, which the host hears too.
    *("224.0.0.0/3", "ff00::/8"),
    # Link-local addresses, and the others at which clouds hand out a machine's credentials.
    *("169.254.0.0/16", "fe80::/10", "100.100.100.200", "168.63.129.16", "fd00:ec2::/32", "fd20:ce::254"),
)


@dataclass(frozen=True)
class Route:
    """What the broker must add to a provider's own network."""

    # The sandbox reaches the internet only through the broker's proxy.
    needs_proxy: bool = False
    # It has a loopback of its own, on which each named port of the host's must be opened.
    has_own_loopback: bool = True


@runtime_checkable
class Routing(Protocol):
    """A provider that honours all of SandboxSettings.reach. For any other, only loopback can be named."""

    def route(self) -> Route:
        """The route that this provider's sandboxes need, once one has been created."""


def is_online(settings: SandboxSettings) -> bool:
    return settings.network or not settings.HasField("network")


def named_addresses(settings: SandboxSettings) -> list[HostPort]:
    return [address for text in settings.reach if (address := parse_address(text))]


def named_loopback(settings: SandboxSettings) -> dict[int, HostPort]:
    """The host's loopback addresses that the settings open, by port."""
    return {address.port: address for address in named_addresses(settings) if is_loopback(address.host)}


def check_named(settings: SandboxSettings, provider: object) -> None:
    for text in settings.reach:
        if not (address := parse_address(text)):
            problem = N_('{address} is not a host and a port, such as "localhost:8000". Correct `network`.')
        elif is_loopback(address.host):
            continue
        elif not is_online(settings):
            problem = N_('A sandbox can reach {address} only with the internet. Add "*" to `network`.')
        elif not isinstance(provider, Routing):
            problem = N_("The {provider} provider cannot open {address}. Name only ports of localhost.")
        else:
            continue
        raise faults.bad_setting(problem.format(address=repr(text[:300]), provider=settings.provider))


def closed_networks() -> list[Network]:
    """What no sandbox may reach: this host's addresses, its containers and metadata services. Blocks."""
    import psutil

    closed = list(_ALWAYS_CLOSED)
    for interface, addresses in psutil.net_if_addrs().items():
        for found in addresses:
            if found.family in (socket.AF_INET, socket.AF_INET6):
                address = ip_address(found.address)
                length = int(ip_address(found.netmask or found.address)).bit_count()
                is_private = any(address in block for block in PRIVATE)
                holds_guests = is_private and os.path.isdir(f"/sys/class/net/{interface}/bridge")
                # Linux answers for the whole subnet of an address on its loopback interface.
                is_whole = found.netmask and (holds_guests or interface == "lo")
                closed.append(ipaddress.ip_network((address, length) if is_whole else address, strict=False))
    return closed


def resolve(host: str) -> list[IpAddress]:
    """A host's addresses, best first. Empty if it has none. Blocks."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        return []
    return list(dict.fromkeys(ip_address(str(place[0])) for *_, place in found))


def ip_address(text: str) -> IpAddress:
    """Parses an address. An IPv4 address that is written as IPv6 comes back as IPv4."""
    address = ipaddress.ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address
