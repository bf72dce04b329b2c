"""A way to the test cluster's API server that can lose the answer to a request, or give one of its own."""

import asyncio
import contextlib
import json
import ssl

from tests.support.cluster import NODE_ADDRESS


class FaultyApi:
    def __init__(self):
        self.url = ""
        self.requests = []
        # For the next requests to create a Pod: "lose", or a status to answer with after the Pod is made.
        self.plan = []
        self.connections = set()

    def cut_connections(self):
        for connection in self.connections:
            connection.transport.abort()

    async def relay(self, reader, writer):
        tls = ssl.create_default_context()
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        answers, server = await asyncio.open_connection(NODE_ADDRESS, 6443, ssl=tls)
        fate = []

        async def forward():
            while data := await reader.read(1 << 16):
                if data.startswith((b"GET /", b"POST /", b"DELETE /", b"PATCH /")):
                    self.requests.append(line := data.partition(b" HTTP/")[0].decode())
                    if line.startswith("POST /api/v1/") and self.plan:
                        fate.append(self.plan.pop(0))
                server.write(data)

        async def back():
            while (data := await answers.read(1 << 16)) and not fate:
                writer.write(data)
            if fate and fate[0] != "lose":
                body = json.dumps({"message": "etcd timed out"})
                head = f"HTTP/1.1 {fate[0]} No\r\nConnection: close\r\nContent-Length: {len(body)}"
                writer.write(f"{head}\r\n\r\n{body}".encode())

        self.connections.add(writer)
        ways = [asyncio.create_task(forward()), asyncio.create_task(back())]
        await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
        for way in ways:
            way.cancel()
        await asyncio.gather(*ways, return_exceptions=True)
        self.connections.remove(writer)
        writer.close()
        server.close()


@contextlib.asynccontextmanager
async def faulty_api():
    api = FaultyApi()
    async with await asyncio.start_server(api.relay, "127.0.0.1", 0) as server:
        api.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield api
        finally:
            api.cut_connections()
