import pytest

from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox.providers.docker.volumes import seal_name
from tests.support.brokers import Target, broker_environ, running_broker
from tests.support.bubblewrap import WITHOUT_BUBBLEWRAP, WITHOUT_ISOLATION, need_bubblewrap
from tests.support.clouds.targets import CLOUDS, REAL_CLOUDS, cloud_target
from tests.support.cluster import KUBERNETES, kubernetes_target
from tests.support.docker_images import debian_image, engine


@pytest.fixture(
    scope="module",
    params=[
        "bubblewrap",
        "landlock",
        "bare",
        pytest.param("docker", marks=pytest.mark.docker),
        *(pytest.param(name, marks=pytest.mark.slow) for name in (*CLOUDS, *REAL_CLOUDS)),
        *KUBERNETES,
    ],
)
def target(request, tmp_path_factory):
    """Every provider. A test narrows them with indirect parameters."""
    name, temporary = request.param, tmp_path_factory.mktemp(request.param)
    if name in ("bubblewrap", *CLOUDS):
        need_bubblewrap()
    if name == "docker":
        settings = SandboxSettings(provider="docker", image=debian_image())
        yield Target(name, broker_environ(temporary, docker=True), settings)
    elif name == "bare":
        settings = SandboxSettings(provider="local", allow_unisolated=True)
        yield Target(name, broker_environ(temporary, **WITHOUT_ISOLATION), settings)
    elif name == "landlock":
        yield Target(name, broker_environ(temporary, **WITHOUT_BUBBLEWRAP), SandboxSettings(provider="local"))
    elif name == "bubblewrap":
        yield Target(name, broker_environ(temporary), SandboxSettings(provider="local"))
    elif name == "kubernetes":
        with kubernetes_target(temporary) as target:
            yield target
    else:
        with cloud_target(name, temporary) as target:
            yield target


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
