"""Stands between a broker and the Docker engine, as a network would."""

import asyncio
import contextlib
import os
import ssl
import subprocess

import pytest


class EngineProxy:
    def __init__(self):
        self.requests = []
        # A request whose first line has this is never passed on, nor is its body.
        self.swallow = None
        # The answer to the next request whose first line has this is lost, with its connection.
        self.lose_answer = None
        self._writers = set()

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()

    async def serve(self, reader, writer):
        engine_reader, engine_writer = await asyncio.open_unix_connection(_engine_socket())
        self._writers |= {writer, engine_writer}
        losing = swallowing = False

        def passes_request(data):
            nonlocal losing, swallowing
            line = data.partition(b"\r\n")[0]
            if line.endswith(b" HTTP/1.1"):
                self.requests.append(line.decode())
                if self.lose_answer and self.lose_answer in line.decode():
                    losing, self.lose_answer = True, None
                swallowing = bool(self.swallow and self.swallow in line.decode())
            return not swallowing

        def passes_answer(data):
            if losing:
                raise ConnectionResetError
            return True

        await asyncio.gather(
            _copy(reader, engine_writer, passes_request), _copy(engine_reader, writer, passes_answer)
        )
        self._writers -= {writer, engine_writer}


async def _copy(reader, writer, passes):
    with contextlib.suppress(OSError):
        while data := await reader.read(65536):
            if passes(data):
                writer.write(data)
                await writer.drain()
    writer.close()


def _engine_socket():
    return (os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock").removeprefix("unix://")


@contextlib.asynccontextmanager
async def engine_proxy(folder, *, tls=False):
    """Yields the proxy and the variables that lead to it. With TLS, it wants the client's certificate."""
    if not os.path.exists(_engine_socket()):
        pytest.skip("the Docker engine is not on a unix socket")
    proxy = EngineProxy()
    if tls:
        server = await asyncio.start_server(proxy.serve, "127.0.0.1", 0, ssl=_mutual_tls(folder))
        host = f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        variables = {"DOCKER_HOST": host, "DOCKER_CERT_PATH": str(folder), "DOCKER_TLS_VERIFY": "1"}
    else:
        server = await asyncio.start_unix_server(proxy.serve, folder / "engine")
        variables = {"DOCKER_HOST": f"unix://{folder}/engine"}
    try:
        yield proxy, variables
    finally:
        server.close()
        proxy.cut()


def _mutual_tls(folder):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=engine"
    )
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run([*command.split(), *files], cwd=folder, check=True, capture_output=True)
    (folder / "ca.pem").symlink_to("cert.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "ca.pem")
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    return context
