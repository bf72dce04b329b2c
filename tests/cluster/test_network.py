"""What the chart's NetworkPolicies let a sandbox reach. Every address here is inside the node's container."""

import socket

import pytest

from tests.support.brokers import fault_of, running_broker
from tests.support.cluster import NODE, NODE_ADDRESS, call, kubernetes_target

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

# Reserved for examples, and in none of the ranges that the chart blocks.
PUBLIC_ADDRESS = "198.51.100.1"
REACH = """
import socket, sys
for place in sys.argv[1:]:
    try:
        socket.create_connection(place.split(":"), 3)
        print(place)
    except OSError:
        pass
"""
LISTEN = "import socket, time; s = socket.create_server(('', 8000)); print(flush=True); time.sleep(999)"


@pytest.fixture(scope="module")
def servers():
    """One at a public address, and one at a private one."""
    call("docker", "exec", NODE, "ip", "address", "replace", f"{PUBLIC_ADDRESS}/32", "dev", "node")
    with socket.create_server((PUBLIC_ADDRESS, 0)) as public, socket.create_server((NODE_ADDRESS, 0)) as near:
        yield ["{}:{}".format(*server.getsockname()) for server in (public, near)]


async def reached(sandbox, *places):
    return await sandbox.sh(f'python3 -c "$REACH" {" ".join(places)}', env={"REACH": REACH})


async def reached_by_a_neighbour(broker, target, places):
    async with broker.sandbox(target.settings()) as one, broker.sandbox(target.settings()) as other:
        await other.start("python3", "-c", LISTEN).read()
        (pod,) = target.pods(other.id)
        found = await reached(one, *places, neighbour := f"{pod['status']['podIP']}:8000")
        return found.replace(neighbour, "neighbour").split()


async def test_a_sandbox_reaches_public_addresses_and_neither_private_ones_nor_another(
    broker, target, servers
):
    assert await reached_by_a_neighbour(broker, target, servers) == servers[:1]


async def test_with_the_network_off_it_reaches_nothing(broker, target, servers):
    async with broker.sandbox(target.settings(network=False)) as sandbox:
        assert await reached(sandbox, *servers) == ""


async def test_where_policies_are_ignored_every_sandbox_is_refused(tmp_path):
    with kubernetes_target(tmp_path, prefix="unenforced") as target:
        async with running_broker(target.environ) as broker:
            for network in (True, False):
                fault = await fault_of(broker.open(target.settings(network=network)))
                assert fault.code == "invalid-sandbox-setting" and "does not enforce" in str(fault)
        assert not target.pods()
