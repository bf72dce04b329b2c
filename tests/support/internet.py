"""A stand-in for the internet: a network namespace of its own, a cable away from this host."""

import contextlib
import ipaddress
import os
import secrets
import subprocess
import sys
from dataclasses import dataclass

# Set aside for tests of networks, and routed nowhere.
_RANGE = ipaddress.ip_network("198.18.0.0/15")
HTTP_PORT, ECHO_PORT = 80, 7
LARGE = 24 * 2**20

_SERVERS = f"""
import http.server, socket, socketserver, sys, threading

class Pages(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(bytes({LARGE}) if self.path == "/large" else f"far {{self.path}}".encode())
    def do_POST(self):
        self.answer(b"got %d" % len(self.rfile.read(int(self.headers["content-length"]))))
    def answer(self, body):
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n%b" % (len(body), body))

class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        self.request[1].sendto(self.request[0], self.client_address)

socketserver.BaseServer.handle_error = lambda *_: None
for server in (
    socketserver.ThreadingTCPServer(("", {HTTP_PORT}), Pages), socketserver.UDPServer(("", {ECHO_PORT}), Echo)
):
    threading.Thread(target=server.serve_forever, daemon=True).start()
print(flush=True)
sys.stdin.read()
"""
_CABLE = """
ip link add "$0" type veth peer name far netns "$1" &&
ip address add "$2/30" dev "$0" && ip link set "$0" up &&
nsenter -t "$1" -n sh -c "ip address add $3/30 dev far && ip link set far up && ip route add default via $2"
"""


@dataclass(frozen=True)
class Internet:
    # It has a web server, and echoes datagrams.
    address: str
    # This host's end of the cable.
    host_address: str


@contextlib.contextmanager
def internet():
    """Needs root, or sudo with no password. The cable goes with the namespace."""
    as_root = ["sudo", "-n"] if os.geteuid() else []
    first = _RANGE[4 * secrets.randbelow(_RANGE.num_addresses // 4)]
    near, far = str(first + 1), str(first + 2)
    script = f"import os; print(os.getpid(), end=''){_SERVERS}"
    command = [*as_root, "unshare", "--net", sys.executable, "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as servers:
        pid = servers.stdout.readline().strip()
        subprocess.run([*as_root, "sh", "-c", _CABLE, f"far{pid}", pid, near, far], check=True)
        yield Internet(far, near)
