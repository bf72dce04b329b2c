import json
import shutil

import pytest

from proveout_common.host.version import VERSION
from proveout_protos import runner_pb2 as rpc
from proveout_protos.checks_pb2 import EvidenceQuery
from proveout_runner.plan.fingerprint import PROVEOUT, changed_parts, now_reads
from proveout_runner.service import RunnerService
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


def unpack(project, name):
    store = shutil.copytree(STORES / name, project.root / ".proveout")
    for path, source in json.loads((store / "project.json").read_text()).items():
        project.write(path, source)
    return store


@pytest.fixture(params=range(1, len(STEPS) + 1), ids="format-{}".format)
def then(request, project):
    """Gives the project a store of that format. Returns what the version that wrote it read from it."""
    return json.loads((unpack(project, f"format-{request.param}") / "read.json").read_text())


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


def reasons(project, selection=("plain", "e/weather"), env=None):
    lines = project.run(*selection, "--dry-run", env=env).lines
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


def edit(project, path, old, new):
    file = project.root / path
    file.write_text(file.read_text().replace(old, new))


def test_version_0_1_0_shows_the_edits_that_it_has_a_record_of(project):
    unpack(project, "format-1-with-neighbours")
    edit(project, "prompt.txt", "early", "earlier")
    edit(project, "late.txt", "late", "later")
    edit(project, "plugins/one.py", "1", "2")
    edit(project, "evals/rows.csv", "two", "three")
    edit(project, "experiments/x.py", '"m"', '"n"')

    accepted = json.loads(project.cli("accept", "proveout", "--json").stdout)

    assert accepted["kept"] == 0
    assert {one["change"]: one["attempts"] for one in accepted["remaining"]} == {
        **dict.fromkeys(("file prompt.txt", "file late.txt", "file plugins/one.py (code)", "model"), 2),
        "case": 1,
    }


def test_once_accepted_its_attempts_depend_on_what_lies_outside_the_project(project):
    unpack(project, "format-1-with-neighbours")
    assert json.loads(project.cli("accept", "proveout", "--json").stdout)["kept"] == 2
    edit(project, "evals/rows.csv", "two", "two\nthree")
    assert reasons(project, ()) == {"unchanged", "new"}

    edit(project, "../src/words/__init__.py", "yes", "no")
    edit(project, "../src/lazy.py", "!", "?")
    edit(project, "../outside.txt", "outside", "beside")
    edit(project, "proveout.toml", "input = 1", "input = 2")
    project.write(".env", "UNHEARD_OF=1")
    listed = json.loads(project.cli("accept", "--json", env={"MODE": "loud", "WORD": "no"}).stdout)

    assert {one["change"] for one in listed["remaining"]} == {
        *("module words", "module lazy", "file ../outside.txt", "price m"),
        *("file .env", "variable MODE", "variable WORD"),
    }


def test_a_file_that_is_no_longer_a_part_of_a_fingerprint_still_counts_by_its_content():
    old, new = (
        {"experiment/file kb.db": "1", "experiment/model": "m"},
        {"experiment/model": "m", PROVEOUT: "2"},
    )

    assert changed_parts(old, new) == ["proveout"]
    assert now_reads(old, new) == {"kb.db": "1"}


async def test_a_stored_check_comes_back_with_its_typed_query(project, then):
    runner, queries = RunnerService(project.root / ".proveout", {}), set()
    try:
        async for page in runner.ListAttempts(rpc.ListAttemptsRequest(history=True), None):
            for attempt in page.attempts:
                stored = await runner.GetAttempt(rpc.GetAttemptRequest(locator=attempt.locator), None)
                on_evidence = (check for check in stored.evidence.checks if check.HasField("evidence"))
                queries.update(check.evidence.SerializeToString() for check in on_evidence)
    finally:
        await runner.close()

    assert queries == {
        EvidenceQuery(called_tool={"name": {"literal": "forecast"}}).SerializeToString(),
        EvidenceQuery(file_changed={"path": {"literal": "kept.txt"}}).SerializeToString(),
    }
