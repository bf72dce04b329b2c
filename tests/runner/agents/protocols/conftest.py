import pytest

from tests.support.gateways import KEY
from tests.support.project import Project

PRICES = """
[prices.small]
input = 1.0
cache_read = 0.1
output = 5.0

[prices.claude-small]
input = 1.0
cache_read = 0.1
output = 5.0
"""


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """For one run that feeds a module. The key's variable is not named like a secret."""
    project = Project(tmp_path_factory.mktemp("project"))
    project.write("proveout.toml", PRICES)
    project.write(".env", f"DOOR={KEY}\n")
    yield project
    project.close()
