import functools
import subprocess

import pytest

from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox.providers.docker.mount_volumes import seal_name
from tests.support.brokers import Target, broker_environ, running_broker
from tests.support.docker_images import debian_image, engine


@functools.cache
def bubblewrap_works():
    command = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


@pytest.fixture(
    scope="module", params=["bubblewrap", "bare", pytest.param("docker", marks=pytest.mark.docker)]
)
def target(request, tmp_path_factory):
    """Every provider. A test narrows them with indirect parameters."""
    temporary = tmp_path_factory.mktemp(request.param)
    if request.param == "docker":
        settings = SandboxSettings(provider="docker", image=debian_image())
        return Target("docker", broker_environ(temporary, docker=True), settings)
    if request.param == "bare":
        return Target(
            "bare", broker_environ(temporary, PROVEOUT_BWRAP="off"), SandboxSettings(provider="local")
        )
    if not bubblewrap_works():
        pytest.skip("bubblewrap is missing, or this kernel does not allow it")
    return Target("bubblewrap", broker_environ(temporary), SandboxSettings(provider="local"))


@pytest.fixture(scope="module")
async def broker(target):
    async with running_broker(target.environ) as broker:
        yield broker


@pytest.fixture
async def sandbox(broker, target):
    async with broker.sandbox(target.settings()) as sandbox:
        yield sandbox
    assert not target.remains(sandbox.id)


@pytest.fixture
def forget_copies(target):
    """Takes a mount's source as it is now, and removes the engine's copies of it after the test."""
    seals = []
    yield lambda source: seals.append(seal_name(str(source))) or seals[-1]
    for seal in seals if target.name == "docker" else ():
        for volume in engine().volumes.list(filters={"name": seal}):
            volume.remove()
