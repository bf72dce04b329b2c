"""A store with lost blobs, an emptied database, no right to write, or no room."""

import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys

import pytest

from proveout_common.rpc.faults import Fault
from proveout_runner.store.blobs import blob_digest
from proveout_runner.store.sqlite import FolderStore
from tests.compatibility.release import STORES
from tests.support.project import Finished, Project

EVALS = """
    from proveout import evaluation

    @evaluation(cases=[{}] * 3)
    async def ask(t, case):
        await t.send("well?")
        t.succeeded()
"""
# The first reply makes its evidence a blob. Nothing compresses.
EXPERIMENT = """
    import os
    from proveout import Experiment

    experiment = Experiment(agent=lambda _, ctx: os.urandom(9000 if ctx.eval_id == "e/ask/0" else 2000).hex())
"""


def fill(project):
    project.write("evals/e.py", EVALS)
    project.write("experiments/x.py", EXPERIMENT)


@pytest.fixture(scope="module")
def run_twice(tmp_path_factory):
    fill(project := Project(tmp_path_factory.mktemp("stored")))
    assert [project.run(*words).code for words in ((), ("--force",))] == [0, 0]
    return project.root / ".proveout"


@pytest.fixture
def store(project, run_twice):
    """Three current attempts, and three that they replaced."""
    fill(project)
    return shutil.copytree(run_twice, project.root / ".proveout")


def newest_evidence_blob(store):
    with contextlib.closing(sqlite3.connect(store / "results.db")) as database:
        query = "SELECT locator, evidence_blob FROM attempts WHERE evidence_blob NOTNULL ORDER BY seq DESC"
        locator, digest = database.execute(query).fetchone()
    return locator, store / "blobs" / digest[:2] / digest[2:]


def store_finding(project):
    (finding,) = (
        one for one in project.cli("doctor", "--json").lines[0]["checks"] if one["subject"] == "store"
    )
    return finding


def with_mounts(project, script):
    """Runs a shell script, in which `proveout` is a command, in a mount namespace of its own."""
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("a disk of its own needs a mount namespace")
    script = f'set -e; proveout() {{ "$0" -m proveout "$@"; }}\n{script}'
    done = subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, sys.executable],
        cwd=project.root,
        env=project.env,
        capture_output=True,
        text=True,
    )
    finished = Finished(done.returncode, done.stdout, done.stderr)
    assert finished.code == 0, finished
    return finished


@pytest.mark.parametrize(
    ("spoil", "code"),
    [(lambda path: path.write_bytes(b""), "blob-damaged"), (lambda path: path.unlink(), "blob-not-found")],
    ids=["emptied", "deleted"],
)
def test_lost_evidence_is_found_and_is_no_bar_to_the_rest(project, store, spoil, code):
    locator, path = newest_evidence_blob(store)
    spoil(path)

    finding = store_finding(project)
    assert (
        finding["status"] == "broken"
        and f"1 attempt has lost some of its evidence: {locator}" in finding["detail"]
    )
    for words in (("export", "--evidence"), ("show", "e", "--execution", "--json")):
        done = project.cli(*words)
        lost, *whole = done.lines
        assert (done.code, lost["evidence_error"]["code"], lost["verdict"]) == (0, code, "passed")
        assert "turns" not in lost and [len(line["turns"]) for line in whole] == [1, 1]
        assert locator in done.stderr
    assert len(project.cli("export", "--format", "atif").lines) == 2
    assert locator in project.cli("export", locator).stdout
    assert "Shown: 2 of 3" in project.cli("show", "e", "--source", "--timing").stdout
    assert "Deleted 3 attempts and 1 stored file" in project.cli("clean").stdout


def test_the_next_run_that_stores_a_damaged_source_repairs_it(project, store):
    for path in store.glob("blobs/*/*"):
        if path.stat().st_size < 1000:
            path.write_bytes(path.read_bytes()[:-5])
    assert "6 attempts have lost" in store_finding(project)["detail"]
    project.run("x", "e/ask/1", "--force")
    assert store_finding(project)["status"] == "ok"


@pytest.mark.parametrize("home", ["folder", "postgres", "bucket"])
def test_writing_a_blob_again_repairs_it(request, open_store, home):
    environ = {}
    if home == "bucket":
        s3 = request.getfixturevalue("s3")
        environ = s3.environ | {"PROVEOUT_BLOBS": f"s3://{s3.BUCKET}"}
    place = "results" if home == "folder" else request.getfixturevalue("postgres").new_database()
    store, digest = open_store(place, environ), blob_digest(b"true")
    store.open(create=True)
    store.blobs.put(digest, b"false")
    with pytest.raises(Fault, match="damaged"):
        store.blobs.get(digest)
    store.blobs.put(digest, b"true")
    assert store.blobs.get(digest) == b"true"


def test_doctor_finds_a_damaged_page_that_listing_runs_does_not_read(project, store):
    with contextlib.closing(sqlite3.connect(store / "results.db")) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'bases'").fetchone()
    with open(store / "results.db", "r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    assert "results.db is damaged" in store_finding(project)["detail"]


@pytest.mark.parametrize("left", ["no bytes", "one byte", "no tables", "only a log", "a dead link"])
@pytest.mark.parametrize("create", [True, False])
def test_an_emptied_database_is_refused_and_left_as_it_is(store, left, create):
    path = store / "results.db"
    path.write_bytes(b"S" if left == "one byte" else b"")
    if left == "no tables":
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA journal_mode = WAL")
    elif left == "only a log":
        shutil.rmtree(store / "blobs")
        (store / "results.db-wal").write_bytes(b"results")
    elif left == "a dead link":
        path.unlink()
        path.symlink_to("elsewhere")
    before = {file: file.read_bytes() for file in store.rglob("*") if file.is_file()}

    with pytest.raises(Fault, match="it is empty, though results were stored here") as refused:
        FolderStore(store).open(create=create)

    assert refused.value.code == "store-unreadable"
    assert {file: file.read_bytes() for file in store.rglob("*") if file.is_file()} == before


def test_a_store_starts_afresh_once_its_database_is_moved_away_or_if_it_never_held_anything(store, tmp_path):
    (store / "results.db").unlink()
    (tmp_path / "begun").mkdir()
    (tmp_path / "begun/results.db").touch()
    for folder in (store, tmp_path / "begun"):
        with contextlib.closing(FolderStore(folder)) as opened:
            assert opened.open(create=True).execute("SELECT count(*) FROM attempts") == [(0,)]


def test_a_read_only_store_is_read_in_any_state_and_format(project, store):
    stores = project.root / "stores"
    shutil.copytree(store, stores / "closed")
    shutil.copytree(STORES / "format-1", stores / "older")
    with contextlib.closing(sqlite3.connect(store / "results.db", isolation_level=None)) as writer:
        writer.execute("DELETE FROM attempts WHERE seq = 1")
        shutil.copytree(store, stores / "killed")
        shutil.copytree(store, stores / "copied", ignore=shutil.ignore_patterns("*-shm"))

    done = with_mounts(
        project,
        """
        mount --bind -o ro stores stores
        for name in closed killed copied older; do
            proveout export --history --evidence --results stores/$name | wc -l
        done
        proveout run --dry-run --results stores/closed >&2
        ! proveout run --results stores/closed >&2
        ! proveout clean --results stores/closed
        """,
    )

    *current, older = map(int, done.stdout.split())
    assert current == [6, 5, 5] and older > 10
    assert done.stderr.count("Results cannot be written") == 2 and "Traceback" not in done.stderr


def test_a_reader_that_cannot_write_sees_what_is_stored_later(project, store):
    project.write(
        "reader.py",
        """
        import pathlib, sqlite3
        from proveout_runner.store.sqlite import FolderStore

        store = FolderStore(pathlib.Path("view"))
        def count():
            print(store.open(create=False).execute("SELECT count(*) FROM attempts")[0][0])

        count()
        writer = sqlite3.connect(".proveout/results.db", isolation_level=None)
        writer.execute("DELETE FROM attempts WHERE seq = 1")
        count()
        """,
    )
    done = with_mounts(project, 'mkdir view; mount --bind -o ro .proveout view; "$0" reader.py')
    assert done.stdout.split() == ["6", "5"]


UNTIL_FULL = "(TMPDIR=/tmp proveout run x e/ask/1 --runs 999 --results small/store >&2) || true"
FULL = """
    mkdir small; mount -t tmpfs -o size=1m small small; export TMPDIR=$PWD/small
    {}
    cat /dev/zero 2> /dev/null > small/filler || true
    proveout export --history --results small/store --format jsonl > before
    proveout clean --results small/store {} >&2
    stat -f -c %a small
    proveout export --history --results small/store --evidence > after || true
    cp -r small/store kept
"""


@pytest.mark.parametrize(
    ("filling", "words", "left"),
    [
        ("cp -r .proveout small/store", "", 3),
        ("cp -r .proveout small/store", "--all --yes", 0),
        (
            f"cp -r .proveout small/store; {UNTIL_FULL}",
            "",
            None,
        ),
    ],
    ids=["by another file", "all of it", "by a run"],
)
def test_clean_makes_room_on_a_full_disk(project, store, filling, words, left):
    done = with_mounts(project, FULL.format(filling, words))

    before, after = (
        [*map(json.loads, (project.root / name).read_text().splitlines())] for name in ("before", "after")
    )
    assert len(after) == len(before) - (6 if left == 0 else 3) and left in (None, len(after))
    assert all(line["turns"] for line in after)
    assert ("is full" in done.stderr) == (left is None)
    assert "Deleted" in done.stderr and int(done.stdout) > 0
    assert not (project.root / "kept/results.db").is_symlink()
