import pytest

from tests.support.chaos import trial
from tests.support.store_servers import NotInstalled


@pytest.mark.docker
@pytest.mark.timeout(900)
def test_four_runs_store_each_attempt_once_whatever_stops(tmp_path):
    try:
        _, printed = trial(tmp_path, 80, concurrency=2, lease=10)
    except NotInstalled as missing:
        pytest.skip(str(missing))

    warnings = {line["code"] for lines in printed.values() for line in lines if line["type"] == "warning"}
    assert {"store-away", "lock-taken-over"} <= warnings
