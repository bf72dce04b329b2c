"""The engine is the one that Docker's context names. Each one here is a socket that tells only its name."""

import contextlib
import hashlib
import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from proveout_common.rpc.faults import Fault
from proveout_sandbox.providers.docker.engine import Engine


class TellsItsName(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.end_headers()
        name = self.server.server_address.rpartition("/")[2]
        self.wfile.write(json.dumps({"ApiVersion": "1.44", "Name": name}).encode())


@pytest.fixture
def folder(tmp_path_factory, monkeypatch):
    """Docker's configuration, in which `desktop` is current and the engine of `stopped` does not run."""
    folder = tmp_path_factory.mktemp("docker")
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))
    (folder / "config.json").write_text('{"currentContext": "desktop"}')
    with contextlib.ExitStack() as exits:
        for name in ("desktop", "other", "stopped"):
            meta = folder / "contexts/meta" / hashlib.sha256(name.encode()).hexdigest()
            meta.mkdir(parents=True)
            endpoints = {"docker": {"Host": f"unix://{folder}/{name}", "SkipTLSVerify": False}}
            (meta / "meta.json").write_text(
                json.dumps({"Name": name, "Metadata": {}, "Endpoints": endpoints})
            )
            if name != "stopped":
                server = exits.enter_context(socketserver.UnixStreamServer(str(folder / name), TellsItsName))
                threading.Thread(target=server.serve_forever, args=(0.01,)).start()
                exits.callback(server.shutdown)
        yield folder


def reached(**environ):
    with contextlib.closing(Engine({"LANG": "C"} | environ)) as engine:
        return engine.api.version()["Name"]


def test_the_context_chooses_the_engine_unless_a_variable_does(folder):
    assert reached() == "desktop"
    assert reached(DOCKER_CONTEXT="other") == "other"
    assert reached(DOCKER_HOST=f"unix://{folder}/other", DOCKER_CONTEXT="missing") == "other"


def test_no_other_engine_stands_in_for_that_of_the_context(folder):
    with pytest.raises(Fault, match="no Docker context called 'missing'"):
        reached(DOCKER_CONTEXT="missing")
    with pytest.raises(Fault, match=r"context 'stopped' cannot be reached.*docker context use"):
        reached(DOCKER_CONTEXT="stopped")
    (folder / "config.json").write_text('{"currentContext": "removed"}')
    with pytest.raises(Fault, match="no Docker context called 'removed'"):
        reached()
