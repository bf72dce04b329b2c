import contextlib
import sqlite3
import subprocess
import sys

import pytest

from proveout_common.rpc.faults import Fault
from proveout_protos.model_pb2 import Attempt
from proveout_runner.model.scheduling import Claim, Ticket
from proveout_runner.store.attempts import NewAttempt, insert_attempts, read_attempt
from proveout_runner.store.blobs import FolderBlobs, blob_digest
from proveout_runner.store.leases import LeaseHolder
from proveout_runner.store.schema import STEPS, migrate
from proveout_runner.store.sqlite import SqliteDatabase
from tests.support.leftovers import leftovers
from tests.support.project import Finished, wait_until

YES = 'experiment = Experiment(agent=lambda message, ctx: "yes")'


@pytest.fixture
def database():
    with contextlib.closing(SqliteDatabase(":memory:")) as database:
        migrate(database)
        yield database


def test_a_store_from_a_newer_version_is_refused_by_name_and_left_alone(project, write, echo_evals):
    echo_evals(1)
    write("experiments/x.py", YES)
    project.run()
    path = project.root / ".proveout" / "results.db"
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as store:
        store.execute("UPDATE format SET version = 99, written_by = '7.0.0'")
    before = path.read_bytes()

    for command in ("run", "show"):
        refused = project.cli(command)
        assert refused.code == 2
        assert "format 99, from proveout 7.0.0" in refused.stderr
    assert path.read_bytes() == before


def test_a_damaged_store_is_named_and_left_alone(project, write, echo_evals):
    echo_evals(1)
    write("experiments/x.py", YES)
    path = project.write(".proveout/results.db", "not a database" * 100)

    refused = project.cli("run")

    assert refused.code == 2
    assert "results.db is damaged" in refused.stderr
    assert path.read_text() == "not a database" * 100


def test_a_migration_keeps_the_data_or_changes_nothing(database):
    database.execute("INSERT INTO bases VALUES ('a', '{}')")

    with pytest.raises(Fault):
        migrate(database, (*STEPS, ["DELETE FROM bases", "not sql"]))
    assert database.execute("SELECT version FROM format") == [(len(STEPS),)]

    migrate(database, (*STEPS, ["ALTER TABLE bases ADD COLUMN note TEXT"]))
    assert database.execute("SELECT * FROM bases") == [("a", "{}", None)]
    assert database.execute("SELECT version FROM format") == [(len(STEPS) + 1,)]


def test_two_attempts_never_share_a_locator(database, tmp_path):
    attempts = [NewAttempt(Attempt(eval=name, locator="@same"), b"", "", "", "") for name in "abc"]

    insert_attempts(database, 1, attempts[:2])
    insert_attempts(database, 1, attempts[2:])

    found = [read_attempt(database, FolderBlobs(tmp_path), new.attempt.locator)[0] for new in attempts]
    assert [attempt.eval for attempt in found] == ["a", "b", "c"]


def test_a_damaged_blob_is_never_returned(tmp_path):
    blobs, digest = FolderBlobs(tmp_path), blob_digest(b"true")
    blobs.put(digest, b"false")

    with pytest.raises(Fault, match="damaged"):
        blobs.get(digest)


def test_runs_that_slept_together_do_not_take_each_others_leases():
    now = [0.0]
    database = SqliteDatabase(":memory:", clock=lambda: now[0])
    migrate(database)
    first, second = (LeaseHolder(database, run, "", gone=lambda _: False) for run in (1, 2))
    claim = [Claim(Ticket("x", "e", 0), None)]
    first.exchange(claim)
    second.exchange([])

    now[0] = 3600
    assert second.exchange(claim)[0].leased
    now[0] += 11
    assert second.exchange(claim)[0].took_over


def test_the_store_hides_itself_from_git_but_not_the_users_files(project, write, echo_evals):
    echo_evals(1)
    write("experiments/x.py", YES)
    project.write("shared-folder/notes.txt", "mine")

    assert project.run("--dry-run").code == 0
    assert not (project.root / ".proveout").exists()
    project.run()
    project.run("--results", "shared-folder")

    assert (project.root / ".proveout" / ".gitignore").read_text() == "*\n"
    assert not (project.root / "shared-folder" / ".gitignore").exists()


def test_clean_spares_all_that_the_same_commands_would_reuse(project, write, echo_evals):
    echo_evals(2)
    write("experiments/x.py", 'experiment = Experiment(agent=lambda message, ctx: "yes, once" * 9999)')
    project.run()
    write("experiments/x.py", 'experiment = Experiment(agent=lambda message, ctx: "yes, now" * 9999)')
    project.run("--runs", "3")
    project.run()
    blobs = project.root / ".proveout" / "blobs"
    before = len(list(blobs.glob("*/*")))

    assert project.cli("clean").code == 0

    assert len(project.cli("show", "--history", "--json").attempts) == 6
    assert len(list(blobs.glob("*/*"))) == before - 2
    again = project.run("--runs", "3")
    assert again.result["counts"]["reused"] == 6
    assert project.show(again.attempts[-1])["turns"][0]["text"].startswith("yes, now")


def test_clean_refuses_while_a_run_uses_the_store(project, write, journal, echo_evals):
    echo_evals(1)
    write(
        "experiments/x.py",
        """
        async def talk(message, ctx):
            note("called")
            await until("go")
            return "yes"

        experiment = Experiment(agent=talk)
        """,
    )
    running = project.start("run")
    wait_until(lambda: journal.lines)

    refused = project.cli("clean", "--all", "--yes")
    journal.give("go")

    assert refused.code == 2 and "A run is using this store" in refused.stderr
    assert project.finish(running).code == 0


@pytest.mark.parametrize("reply_bytes", [1_000, 40_000], ids=["in the database", "in a blob"])
def test_a_full_disk_is_said_plainly_and_loses_nothing(
    project, write, echo_evals, tmp_path_factory, reply_bytes
):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("a small disk needs a mount namespace")
    echo_evals(60)
    write(
        "experiments/x.py",
        f"experiment = Experiment(agent=lambda *_: 'yes' + os.urandom({reply_bytes}).hex(), sandbox=local())",
    )
    temp = tmp_path_factory.mktemp("t")
    script = """mkdir small; mount -t tmpfs -o size=500k small small
        "$0" -m proveout run --json --max-concurrency 3 --results small; code=$?
        cp -r small .proveout; exit $code"""
    process = subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, sys.executable],
        cwd=project.root,
        env=project.env | {"TMPDIR": str(temp)},
        capture_output=True,
        text=True,
    )
    full = Finished(process.returncode, process.stdout, process.stderr)

    assert (full.code, full.result["completion"]) == (1, "incomplete")
    assert "is full" in full.stderr and "Traceback" not in full.stderr
    assert 0 < len(full.attempts) < 60
    assert leftovers(temp) == []
    resumed = project.run()
    assert resumed.code == 0
    assert {one["locator"] for one in resumed.attempts if one["reused"]} == {
        one["locator"] for one in full.attempts
    }
