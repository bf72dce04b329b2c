import json
import shutil

import pytest

from proveout_common.version import VERSION
from proveout_runner.store.schema import STEPS
from tests.compatibility import sample
from tests.compatibility.release import STORES


def without_additions(now, then):
    """Later versions may add fields."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: without_additions(value, then[key]) for key, value in now.items() if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_additions, now, then))
    return now


@pytest.fixture(params=range(1, len(STEPS) + 1), ids="format-{}".format)
def then(request, project):
    """Gives the project a store of that format. Returns what the version that wrote it read from it."""
    store = shutil.copytree(STORES / f"format-{request.param}", project.root / ".proveout")
    for path, source in json.loads((store / "project.json").read_text()).items():
        project.write(path, source)
    return json.loads((store / "read.json").read_text())


def test_a_released_store_reads_whole(project, then):
    # A comparison's intervals and advice are not stored, but worked out at each reading.
    for compared in then["compare plain/shy plain/bold --json"]:
        del (
            compared["interval"],
            compared["evals_needed"],
            compared["a"]["interval"],
            compared["b"]["interval"],
        )
    assert without_additions(sample.read(project, then), then) == then


def reasons(project, *words, env=None):
    lines = project.run("plain", "e/weather", "--dry-run", *words, env=env).lines
    return {line["reason"] for line in lines if line["type"] == "plan"}


def test_its_attempts_are_not_paid_for_again_once_the_upgrade_is_accepted(project, then):
    is_older = then["runs --json"][0]["version"] != VERSION
    assert reasons(project) == {"proveout changed" if is_older else "unchanged"}

    assert project.cli("accept", "proveout").code == 0
    attempts = project.run("plain", "e/weather").attempts

    assert len(attempts) == 12
    assert all(attempt["reused"] and bool(attempt["accepted"]) == is_older for attempt in attempts)


def test_an_edit_that_was_made_before_the_upgrade_is_not_accepted_with_it(project, then):
    agent = project.root / "answering.py"
    agent.write_text(agent.read_text().replace("No idea.", "Who knows?"))

    assert project.cli("accept", "proveout").code == 0

    assert reasons(project) == {"module answering changed"}
