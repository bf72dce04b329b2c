"""A call that runs beside an attempt, and that gRPC cancels, must not end unnoticed."""

import asyncio

import pytest

from proveout_protos.model_pb2 import SandboxSettings, Upstream
from proveout_protos.sandbox_pb2 import OpenRequest
from proveout_runner.broker.sandbox import Gateway, Sandbox
from proveout_runner.broker.services import EmbeddedBroker
from proveout_runner.model_requests.path import Requests
from tests.support.gateways import KEY_VARIABLE


class Tap:
    """A real broker, as a remote one is reached, that remembers the latest call made on a sandbox."""

    def __init__(self, stub):
        self.stub, self.latest = stub, None

    async def place(self, request, holds):
        _, call, first = await EmbeddedBroker(self.stub).place(request, holds)
        return self, call, first

    def __getattr__(self, method):
        def begin(requests):
            self.latest = getattr(self.stub, method)(requests)
            return self.latest

        return begin


@pytest.mark.parametrize("kind", ["tunnel", "gateway"])
async def test_a_call_that_grpc_cancels_loses_the_sandbox(broker, closed_port, kind):
    tap, lost = Tap(broker.stub), asyncio.Queue()
    sandbox = Sandbox(tap, lost.put_nowait)
    await sandbox.open(
        OpenRequest(settings=SandboxSettings(provider="local", allow_unisolated=True)), list, print
    )
    try:
        if kind == "tunnel":
            await sandbox.tunnel(print)
        else:
            upstream = Upstream(base_url=f"http://127.0.0.1:{closed_port}", api_key_env=KEY_VARIABLE)
            await Gateway(Requests(), print).open(sandbox, upstream)
        tap.latest.cancel()
        assert (await asyncio.wait_for(lost.get(), 30)).code == "broker-lost"
    finally:
        await sandbox.destroy()
        sandbox.hang_up()
