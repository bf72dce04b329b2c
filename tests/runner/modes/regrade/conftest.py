import pytest

from tests.support.regrading import Regrading


@pytest.fixture
def regrading(project):
    return Regrading(project)
