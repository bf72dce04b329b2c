import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.limits.abuses import ABUSES

pytestmark = [
    pytest.mark.xdist_group("capped"),
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory"),
]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    command = [sys.executable, "-m", "tests.limits.abuses", tmp_path_factory.mktemp("abuses")]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))


@pytest.mark.parametrize("name", ABUSES)
def test_an_extreme_input_is_dealt_with_in_little_memory_and_time(outcomes, name):
    assert ABUSES[name][1] in outcomes[name]
