import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.project import Project

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """Public test vectors, kept beside the checkout."""
    if not SHARED_DATA.is_dir():
        pytest.skip(f"the public test data is not at {SHARED_DATA}")
    return SHARED_DATA


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    project = Project(root)
    yield project
    project.close()
