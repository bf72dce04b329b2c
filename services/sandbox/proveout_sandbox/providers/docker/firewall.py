"""The rules that keep a container from its host and from other containers. Its guest sets them."""

import functools
import ipaddress
import os
from urllib.parse import urlsplit

from proveout_common.rpc.addresses import is_loopback
from proveout_common.text.i18n import N_
from proveout_protos.guest_pb2 import FirewallRule
from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox import faults
from proveout_sandbox.network.policy import PRIVATE, Network, closed_networks, named_addresses, resolve
from proveout_sandbox.providers.docker.engine import Engine


class Firewall:
    """Its methods block."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def rules(self, settings: SandboxSettings) -> list[FirewallRule]:
        rules = []
        for named in named_addresses(settings):
            if is_loopback(named.host):
                continue
            if not (addresses := resolve(named.host)):
                message = N_(
                    "The name in {address} was not found. Correct `network`: this machine is localhost there."
                )
                raise faults.bad_setting(message.format(address=named))
            rules += [_rule(ipaddress.ip_network(address), named.port) for address in addresses]
        return rules + [_rule(block) for block in dict.fromkeys([*closed_networks(), *self._engines_own])]

    @functools.cached_property
    def _engines_own(self) -> list[Network]:
        """The bridge and, if the engine's host is not this one, wherever that host could be."""
        api = self._engine.api
        with self._engine.failing_as(self._engine.refused):
            ranges = api.inspect_network("bridge")["IPAM"]["Config"] or ()
            kernel = api.version().get("KernelVersion")
        bridge = [ipaddress.ip_network(one["Subnet"], strict=False) for one in ranges]
        is_here = self._engine.is_on_a_unix_socket and kernel == os.uname().release
        # A broker in a container, or beside a rootless engine, does not see the bridge.
        if is_here and bridge and bridge[0] in closed_networks():
            return bridge
        is_tcp = not api.base_url.startswith("http+docker:")
        host = urlsplit(api.base_url if is_tcp else self._engine.environ.get("DOCKER_HOST", "")).hostname
        addresses = resolve(host) if host else []
        return [*bridge, *PRIVATE, *map(ipaddress.ip_network, addresses)]


def _rule(block: Network, open_port: int = 0) -> FirewallRule:
    return FirewallRule(
        address=block.network_address.packed, prefix_length=block.prefixlen, open_port=open_port
    )
