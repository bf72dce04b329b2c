import os
from pathlib import Path

import pytest
import uvloop
from hypothesis import settings

from tests.support.fast import Fast
from tests.support.project import Project

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ["PROVEOUT_LANG"] = "en"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
NO_SHARED_DATA = "the public test vectors are not at"


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that lacks a real component")
    parser.addoption("--fast", action="store_true", help="leave out the tests that start slow programs")


def pytest_configure(config):
    if config.getoption("--fast"):
        config.pluginmanager.register(Fast())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Under xdist a file stays in one process, for its fixtures. So do all the tests that use Docker,
    since some of them prune the whole engine."""
    if not hasattr(config, "workerinput"):
        return
    for item in items:
        group = "docker" if item.get_closest_marker("docker") else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and NO_SHARED_DATA not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[-1]} (--no-skips)"
    return report


def pytest_asyncio_loop_factories():
    """The loop that the services run on."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(scope="session")
def shared_data():
    """Public test vectors, kept beside the checkout."""
    if not SHARED_DATA.is_dir():
        pytest.skip(f"{NO_SHARED_DATA} {SHARED_DATA}")
    return SHARED_DATA


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    project = Project(root)
    yield project
    project.close()
