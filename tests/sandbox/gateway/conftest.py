"""A sandbox that is not isolated shares the host's loopback, so a test can be the gateway's client."""

import socket

import httpx
import pytest

from proveout_protos.model_pb2 import SandboxSettings
from tests.support.brokers import broker_environ, running_broker
from tests.support.bubblewrap import WITHOUT_ISOLATION
from tests.support.gateways import KEY, KEY_VARIABLE


@pytest.fixture(scope="module")
async def broker(tmp_path_factory):
    environ = broker_environ(
        tmp_path_factory.mktemp("gateway"),
        **WITHOUT_ISOLATION,
        **{KEY_VARIABLE: KEY},
    )
    async with running_broker(environ) as broker:
        yield broker


@pytest.fixture(scope="module")
async def sandbox(broker):
    async with broker.sandbox(SandboxSettings(provider="local", allow_unisolated=True)) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
async def client():
    async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
def closed_port():
    """Held, so that nothing else can listen on it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
