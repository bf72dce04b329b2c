import pytest

from tests.support.brokers import running_broker
from tests.support.cluster import kubernetes_target


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    with kubernetes_target(tmp_path_factory.mktemp("kubernetes")) as target:
        yield target


@pytest.fixture(scope="module")
async def broker(target):
    async with running_broker(target.environ) as broker:
        yield broker
