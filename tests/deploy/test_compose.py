import pytest

from tests.support.chaos import check_outcome, write_project
from tests.support.composed import Stack, printed_lines
from tests.support.store_servers import NotInstalled

ATTEMPTS = 24


@pytest.mark.docker
@pytest.mark.timeout(900)
def test_runs_share_the_stores_the_broker_and_the_judge_and_store_each_attempt_once(tmp_path):
    try:
        stack = Stack(write_project(tmp_path, ATTEMPTS, concurrency=2), tmp_path)
    except NotInstalled as missing:
        pytest.skip(str(missing))

    with stack:
        stack.compose("up", "--detach", "--scale", "run=2")
        runs = stack.containers("run")

        assert [run.wait()["StatusCode"] for run in runs] == [0, 0], [run.logs(tail=3) for run in runs]
        check_outcome(stack, ATTEMPTS, {run.name: printed_lines(run) for run in runs})
