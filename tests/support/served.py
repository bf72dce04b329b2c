"""Real `proveout serve` processes on loopback, a certificate for them, and a link that can be cut."""

import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from proveout_common.rpc.peer import find_peer
from tests.support.project import wait_until

TOKEN = "a-token-for-the-tests-0123"


class Served:
    """Starts at once. Asking for its address waits until it listens."""

    def __init__(self, service, folder, **settings):
        self.service = service
        self.folder = Path(tempfile.mkdtemp(prefix=f"{service}-", dir=folder))
        self._log = self.folder / "log"
        inherited = {name: os.environ[name] for name in ("PATH", "HOME", "DOCKER_HOST") if name in os.environ}
        defaults = {
            "PROVEOUT_LISTEN": "127.0.0.1:0",
            "PROVEOUT_HTTP_LISTEN": "127.0.0.1:0",
            "PROVEOUT_TOKEN": TOKEN,
            "TMPDIR": str(self.folder),
        }
        self.env = inherited | defaults | {name: str(value) for name, value in settings.items()}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "proveout", "serve", service],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # The second signal ends the drain.
        self.process.terminate()
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.wait(60)
        finally:
            self.process.kill()

    @property
    def log_text(self):
        return self._log.read_text()

    @property
    def log(self):
        return [json.loads(line) for line in self.log_text.split("\n")[:-1]]

    def logged(self, event):
        """Waits for the first line with that event."""

        def find():
            has_ended = self.process.poll() is not None
            assert self.log_text[:1] in "{", self.log_text
            line = next((line for line in self.log if line["event"] == event), None)
            assert line or not has_ended, self.log_text
            return line

        return wait_until(find)

    @property
    def address(self):
        line = self.logged("serving")
        return (
            f"grpcs://{line['address'].replace('127.0.0.1', 'localhost')}" if line["tls"] else line["address"]
        )

    def channel(self, token=TOKEN):
        environ = {"PROVEOUT_TOKEN": token, "PROVEOUT_TLS_CA": self.env.get("PROVEOUT_TLS_CERT", "")}
        peer = find_peer(self.service, environ, self.address)
        return peer.channel(peer.addresses[0])

    def get(self, path):
        return httpx.get(f"http://{self.logged('serving')['http']}{path}", trust_env=False, verify=False)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def certificate(folder, name="localhost"):
    """The settings of a server whose certificate is its own authority."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = shlex.split("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2")
    names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    subprocess.run([*command, *names, "-keyout", key, "-out", cert], check=True, capture_output=True)
    return {"PROVEOUT_TLS_CERT": str(cert), "PROVEOUT_TLS_KEY": str(key)}


class Link:
    """Passes connections on to the loopback port `port`, until they are cut."""

    def __init__(self, port):
        self.port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.own_port = self._listener.getsockname()[1]
        self._ends = []
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def cut(self):
        ends, self._ends = self._ends, []
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(("127.0.0.1", self.port))
                self._ends += [near, far]
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def port_of(served):
    return int(served.address.rpartition(":")[2])
