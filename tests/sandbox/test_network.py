"""What a sandbox reaches. Every address that is tried here is that of a server which the test started."""

import asyncio
import base64
import contextlib
import ipaddress
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from proveout_sandbox.network_policy import closed_networks
from tests.support.brokers import fault_of, running_broker
from tests.support.bubblewrap import WITHOUT_BUBBLEWRAP
from tests.support.docker_images import engine
from tests.support.internet import ECHO_PORT, LARGE, internet
from tests.support.project import Project

DOCKER = pytest.param("docker", marks=pytest.mark.docker)
LOCAL = ["bubblewrap", "landlock"]
isolating = pytest.mark.parametrize("target", [*LOCAL, DOCKER], indirect=True)
proxied = pytest.mark.parametrize("target", LOCAL, indirect=True)
docker = pytest.mark.parametrize("target", [DOCKER], indirect=True)

# Prints, for each "host:port", what came back by each way that got through.
TRY = r"""
import http.client, json, os, sys, urllib.parse
proxy = urllib.parse.urlsplit(os.environ.get("http_proxy", "")).netloc

def fetch(way, place):
    connection = http.client.HTTPConnection(place if way == "direct" else proxy, timeout=20)
    if way == "tunnel":
        connection.set_tunnel(place)
    try:
        connection.request("GET", f"http://{place}/a?b" if way == "plain" else "/a?b")
        response = connection.getresponse()
        return response.read().decode() if response.status == 200 else None
    except OSError:
        return None

ways = ["direct", "plain", "tunnel"] if proxy else ["direct"]
found = {place: {way: text for way in ways if (text := fetch(way, place))} for place in sys.argv[1:]}
print(json.dumps({place: texts for place, texts in found.items() if texts}))
"""
SERVE = """
import http.server, sys
class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + sys.argv[1].encode())
server = http.server.ThreadingHTTPServer((sys.argv[2], int(sys.argv[3])), Page)
print(server.server_port, flush=True)
server.serve_forever()
"""


@pytest.fixture(scope="module")
def far():
    with internet() as made:
        yield made


@contextlib.contextmanager
def web_server(address=""):
    """One on this host. It also poses as a proxy, which serves a tunnel itself."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append((self.requestline, self.headers["proxy-authorization"]))
            self.close_connection = self.command == "GET"
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + b"near" * self.close_connection)

        do_CONNECT = do_GET

    with ThreadingHTTPServer((address, 0), Handler) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


async def python(sandbox, script, *arguments):
    ran = await sandbox.run("python3", "-c", script, *map(str, arguments))
    assert ran.exit.code == 0, ran.stderr.decode()
    return ran.stdout.decode().strip()


async def reached(sandbox, *places):
    return json.loads(await python(sandbox, TRY, *places))


async def serve(sandbox, text, address="", port=0):
    """Returns the call, which ends the server when it is dropped, and the port."""
    call = sandbox.start("python3", "-c", SERVE, text, address, str(port))
    return call, int((await call.read()).output[0].data)


def bridge_gateway():
    return str(ipaddress.ip_network(engine().api.inspect_network("bridge")["IPAM"]["Config"][0]["Subnet"])[1])


@isolating
async def test_the_internet_is_reached_and_the_host_is_not_however_it_is_written(sandbox, target, far):
    hosts = ["127.0.0.1", "localhost", "LocalHost.", "0.0.0.0", "127.1.2.3", "2130706433", "0x7f.1"]
    hosts += [far.host_address, f"[::ffff:{far.host_address}]", "[::ffff:127.0.0.1]"]
    hosts += [bridge_gateway()] if target.name == "docker" else []
    with web_server() as near:
        places = [
            f"{host}:{near.server_port}" for host in hosts if target.name != "docker" or host[-1] != "."
        ]
        found = await reached(sandbox, *places, f"{far.address}:80")
    ways = ["direct"] if target.name == "docker" else ["plain", "tunnel"]
    assert found == {f"{far.address}:80": dict.fromkeys(ways, "far /a?b")}
    assert near.asked == []


@isolating
async def test_its_own_servers_answer_it_and_no_other_sandbox(broker, target, sandbox):
    async with broker.sandbox(target.settings()) as other:
        _first, port = await serve(other, "other")
        places = [f"127.0.0.1:{port}", f"localhost:{port}"]
        assert await reached(other, *places) == {place: {"direct": "other"} for place in places}
        if target.name == "docker":
            settings = engine().api.inspect_container(f"proveout-{other.id}")["NetworkSettings"]
            places.append(f"{settings['Networks']['bridge']['IPAddress']}:{port}")
        assert await reached(sandbox, *places) == {}


@isolating
async def test_two_sandboxes_can_serve_on_one_port(broker, target, sandbox):
    with socket.create_server(("127.0.0.1", 0)) as hosts:
        port = hosts.getsockname()[1]
        async with broker.sandbox(target.settings()) as other:
            _calls = [await serve(box, box.id, "127.0.0.1", port) for box in (sandbox, other)]
            for box in (sandbox, other):
                assert await reached(box, f"localhost:{port}") == {f"localhost:{port}": {"direct": box.id}}


@isolating
async def test_a_named_address_is_reached_and_no_other_port_of_it(broker, target, far):
    with web_server("127.0.0.1") as first, web_server() as second, web_server() as unnamed:
        named = [f"localhost:{first.server_port}", f"{far.host_address}:{second.server_port}"]
        others = [f"{host}:{unnamed.server_port}" for host in ("localhost", far.host_address)]
        others += [f"localhost:{second.server_port}", f"{far.address}:80"]
        async with broker.sandbox(target.settings(reach=named)) as sandbox:
            found = await reached(sandbox, *named, *others)
            assert list(found) == [*named, f"{far.address}:80"] and found[named[0]]["direct"] == "near"
        async with broker.sandbox(target.settings(reach=named[:1], network=False)) as sandbox:
            assert await reached(sandbox, *named, *others) == {named[0]: {"direct": "near"}}


@proxied
async def test_an_address_that_cannot_be_opened_is_refused(broker, target):
    for settings, said in (
        ({"reach": ["localhost"]}, "a host and a port"),
        ({"reach": ["localhost:70000"]}, "a host and a port"),
        ({"reach": ["example.test:80"], "network": False}, 'Add "*"'),
    ):
        fault = await fault_of(broker.prepare(target.settings(**settings)))
        assert fault.code == "invalid-sandbox-setting" and said in str(fault)


@proxied
async def test_a_refusal_says_how_to_open_the_address(sandbox, far):
    script = """
import sys, urllib.request
try: urllib.request.urlopen(sys.argv[1])
except urllib.error.HTTPError as error: print(error.code, error.read().decode())
"""
    with web_server() as near:
        place = f"{far.host_address}:{near.server_port}"
        said = await python(sandbox, script, f"http://{place}/")
    assert said.startswith("403") and f'network=["*", "{place}"]' in said


@proxied
async def test_large_bodies_pass_while_another_download_is_left_unread(sandbox, far):
    script = f"""
import sys, urllib.request
fetch = lambda path, data=None: urllib.request.urlopen(f"http://{{sys.argv[1]}}/{{path}}", data, timeout=60)
unread = fetch("large")
print(len(fetch("large").read()), fetch("up", bytes({LARGE})).read().decode(), len(unread.read()))
fetch("large").close()
print(fetch("after").read().decode())
"""
    assert await python(sandbox, script, far.address) == f"{LARGE} got {LARGE} {LARGE}\nfar /after"


@proxied
async def test_the_hosts_own_proxy_is_used_and_opens_nothing_of_the_host(target, far):
    with web_server("127.0.0.1") as company, web_server() as near:
        url = f"http://me:p%40ss@127.0.0.1:{company.server_port}"
        environ = target.environ | {"HTTPS_PROXY": url, "http_proxy": url}
        closed = [f"{host}:{near.server_port}" for host in ("localhost", "a.localhost", far.host_address)]
        place = f"{far.address}:80"
        async with running_broker(environ) as broker, broker.sandbox(target.settings()) as sandbox:
            assert await reached(sandbox, place, *closed) == {place: {"plain": "near", "tunnel": "near"}}
            assert "p%40ss" not in await sandbox.sh("env")
        login = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
        assert [(line.rpartition(" ")[0], given) for line, given in company.asked] == [
            (f"GET http://{far.address}/a?b", login),
            (f"CONNECT {place}", login),
            ("GET /a?b", None),
        ]
        direct = environ | {"NO_PROXY": far.address}
        async with running_broker(direct) as broker, broker.sandbox(target.settings()) as sandbox:
            assert set((await reached(sandbox, place))[place].values()) == {"far /a?b"}


@proxied
async def test_a_proxy_in_the_sandboxs_variables_must_be_open_to_it(broker, target, far):
    place = f"{far.address}:80"
    with web_server("127.0.0.1") as own:
        address = f"127.0.0.1:{own.server_port}"
        for reach, expected in (([], {}), ([address], {place: {"plain": "near", "tunnel": "near"}})):
            async with broker.sandbox(target.settings(env={"ALL_PROXY": address}, reach=reach)) as sandbox:
                assert await reached(sandbox, place) == expected


@docker
async def test_datagrams_reach_the_internet_and_not_the_host(sandbox, far):
    script = f"""
import socket, sys
with socket.socket(type=socket.SOCK_DGRAM) as sender:
    sender.settimeout(20)
    try: sender.sendto(b"near", (sys.argv[2], int(sys.argv[3])))
    except PermissionError: pass
    sender.sendto(b"far", (sys.argv[1], {ECHO_PORT}))
    print(sender.recv(10).decode())
"""
    with socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as near:
        near.bind((bridge_gateway(), 0))
        assert await python(sandbox, script, far.address, *near.getsockname()) == "far"
        with pytest.raises(BlockingIOError):
            near.recv(10)


@docker
async def test_root_in_a_container_has_no_right_to_change_or_pass_its_firewall(sandbox):
    net_admin_and_raw = 1 << 12 | 1 << 13
    sets = (await sandbox.sh("grep ^Cap /proc/self/status", root=True)).split()[1::2]
    assert len(sets) == 5 and not any(int(one, 16) & net_admin_and_raw for one in sets)


async def test_metadata_services_are_among_the_closed_addresses():
    closed = await asyncio.to_thread(closed_networks)
    for address in map(ipaddress.ip_address, ("169.254.169.254", "169.254.170.2", "fd00:ec2::254")):
        assert any(address in block for block in closed)


def test_an_experiment_names_the_port_that_it_needs_and_runs_again_when_that_changes(tmp_path):
    with contextlib.closing(Project(tmp_path)) as project, web_server("127.0.0.1") as near:
        place = f"localhost:{near.server_port}"
        project.write(
            "evals/e.py",
            """
            from proveout import evaluation
            from proveout.expect import includes

            @evaluation
            async def fetches(t):
                t.check(await t.send("Go."), includes("near"))
            """,
        )
        for network, verdict in ((None, "failed"), (["*", place], "passed")):
            project.write(
                "experiments/x.py",
                f"""
                from proveout import Experiment, agents, sandboxes

                agent = agents.command(["python", "-c", {TRY!r}, "{place}"])
                experiment = Experiment(agent=agent, sandbox=sandboxes.local(network={network}))
                """,
            )
            assert project.run().attempt("e/fetches")["verdict"] == verdict


def test_a_run_names_the_remedy_when_an_attempt_fails_at_something_closed(tmp_path):
    with contextlib.closing(Project(tmp_path)) as project, web_server("127.0.0.1") as near:
        fetch = f"import urllib.request as r; r.urlopen('http://127.0.0.1:{near.server_port}')"
        project.write(
            "experiments/x.py",
            """
            from proveout import Experiment, agents, sandboxes

            experiment = Experiment(agent=agents.command(["sh"]), sandbox=sandboxes.local())
            """,
        )
        project.write(
            "evals/e.py",
            f"""
            from proveout import evaluation

            SCRIPT = {f'python -c "{fetch}"; echo > /tmp/{tmp_path.name}'!r}

            @evaluation
            async def fails(t):
                await t.send(SCRIPT)
                assert False

            @evaluation
            async def passes(t):
                await t.send(SCRIPT + "; true")
                t.succeeded()
            """,
        )
        assert not project.run("x", "e/passes", env=WITHOUT_BUBBLEWRAP).warnings
        warnings = project.run("x", "e/fails", env=WITHOUT_BUBBLEWRAP).warnings
    remedies = {warning["code"]: warning["message"] for warning in warnings}
    assert 'network=["*", "localhost:' in remedies["sandbox-connection-refused"]
    assert "$TMPDIR" in remedies["sandbox-tmp-closed"]
