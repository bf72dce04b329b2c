import asyncio

import pytest

from proveout._worker.running.otlp_port import OtlpPort
from proveout_protos.model_pb2 import Evidence
from proveout_runner.evidence.traces.router import TraceRouter
from tests.support.store_servers import free_ports


class Attempt:
    """An attempt's traces behind a worker's port, joined as the worker's stream joins them."""

    def __init__(self, router):
        loop = asyncio.get_running_loop()
        self.traces = router.open()
        self.trace_id = self.traces.traceparent.split("-")[1]
        self.port = OtlpPort(
            lambda frame: loop.call_soon_threadsafe(self.traces.feed, "worker", frame, self.port.feed)
        )
        self.url = self.port.url
        self.address = self.url.removeprefix("http://")

    async def finish(self):
        evidence = Evidence()
        await self.traces.finish(evidence)
        return evidence

    async def outcome(self):
        """The names of its spans, and the codes of its warnings."""
        evidence = await self.finish()
        return [span.name for span in evidence.spans], [warning.code for warning in evidence.warnings]


@pytest.fixture
async def router():
    """Also fails the test if anything was raised where nobody awaits it."""
    loop, unhandled = asyncio.get_running_loop(), []
    loop.set_exception_handler(lambda _, context: unhandled.append(context))
    router = TraceRouter()
    yield router
    await router.close()
    loop.set_exception_handler(None)
    assert not unhandled


@pytest.fixture
def open_attempt(router):
    opened = []

    def open_attempt():
        opened.append(Attempt(router))
        return opened[-1]

    yield open_attempt
    for attempt in opened:
        attempt.port.close()


@pytest.fixture
async def attempt(open_attempt):
    return open_attempt()


@pytest.fixture
def free_address():
    return f"127.0.0.1:{free_ports(1)[0]}"
