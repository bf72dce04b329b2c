"""The commands on a store in PostgreSQL, as processes."""

import csv
import io
import itertools
import time

from proveout import Client
from tests.support.project import wait_until
from tests.support.store_servers import Relay, query

# The part of the password that is the same in a URL.
SECRET = "s3cr3t"


def test_every_command_works_on_postgres_and_a_bucket(project, write, echo_evals, postgres, s3):
    echo_evals(3)
    write("experiments/a.py", 'experiment = Experiment(agent=lambda *_: "yes, and more" * 2000)')
    write("experiments/b.py", 'experiment = Experiment(agent=lambda *_: "no")')
    url = postgres.new_database()
    project.write("proveout.toml", f'blobs = "s3://{s3.BUCKET}"')
    project.write(".env", "\n".join(f"{name}={value}" for name, value in s3.environ.items()))
    said = []

    def cli(*words, code=0):
        said.append(done := project.cli(*words, "--results", url))
        assert done.code == code, done
        return done

    assert "There are no results in postgresql://evals@127.0.0.1" in cli("show").stdout
    assert "proveout show @" in cli("run", "--junit", "junit.xml", code=1).stdout
    with Client(project.root, results=url) as client:
        assert client.wait(client.start("a"))["counts"]["reused"] == 3
    rows = list(csv.DictReader(io.StringIO(cli("export").stdout)))
    assert [(row["experiment"], row["verdict"]) for row in rows] == [("a", "passed")] * 3 + [
        ("b", "failed")
    ] * 3
    assert (
        cli("show", rows[0]["locator"].lstrip("'"), "--json").lines[0]["turns"][0]["text"]
        == "yes, and more" * 2000
    )
    assert "100" in cli("compare", "a", "b").stdout
    cli("view", "--out", "site")
    assert any("yes, and more" in page.read_text() for page in (project.root / "site").rglob("*.html"))
    assert query(url, "SELECT count(*) FROM blobs") == [(0,)]
    stored = repr([query(url, f"SELECT * FROM {table}") for table in ("runs", "attempts", "blob_home")])
    assert "Deleted 6 attempts and 4 stored files" in cli("clean", "--all", "--yes").stdout

    url = url.replace(SECRET, f"{SECRET}-mistyped")
    assert "password authentication failed" in cli("run", code=2).stderr
    written = [path.read_bytes() for path in project.root.rglob("*") if path.is_file()]
    assert SECRET not in repr((said, stored, written))
    assert not (project.root / ".proveout" / "results.db").exists()


def test_runs_outlive_a_crash_of_the_database_and_lost_commits(project, write, journal, echo_evals, postgres):
    echo_evals(30)
    write(
        "experiments/x.py",
        """
        async def talk(message, ctx):
            note(os.getpid(), ctx.eval_id)
            # Some end while the database is away, and the others hold their leases across that.
            await until("crashed" if int(ctx.eval_id[-1]) % 2 else "back")
            return f"yes, {ctx.eval_id}" * 2000

        experiment = Experiment(agent=talk)
        """,
    )
    url, lease = postgres.new_database(), 6
    with Relay(postgres) as relay:
        project.write("proveout.toml", f'results = "{relay.url(url)}"')
        project.env["PROVEOUT_LEASE_SECONDS"] = str(lease)
        processes = [project.start("run", "--json", "--max-concurrency", "4") for _ in range(3)]
        wait_until(lambda: len(journal.lines) == 12, timeout=180)

        postgres.crash()
        try:
            journal.give("crashed")
            time.sleep(lease + 1)
        finally:
            postgres.start()
        fates = itertools.cycle(["answer", None, None, None, "request", None, None])
        relay.on_commit = lambda: next(fates)
        journal.give("back")
        runs = [project.finish(process) for process in processes]

    assert [(run.code, len(run.attempts)) for run in runs] == [(0, 30)] * 3
    assert [{warning["code"] for warning in run.warnings} for run in runs] == [{"store-away"}] * 3
    assert len(journal.lines) == 30
    stored = sorted(locator for (locator,) in query(url, "SELECT locator FROM attempts"))
    assert [sorted(line["locator"] for line in run.attempts) for run in runs] == [stored] * 3
    assert query(url, "SELECT passed, evals FROM standings") == [(1, 30)]
    assert query(url, "SELECT count(*) FROM attempts JOIN blobs ON digest = evidence_blob") == [(30,)]
    assert SECRET not in (project.root / ".proveout" / "logs" / "services.log").read_text()


def test_runs_of_one_group_share_a_budget(project, write, journal, echo_evals, results):
    echo_evals(20)
    write(
        "experiments/x.py",
        """
        async def talk(message, ctx):
            note("paid")
            await until("go")
            return Reply("yes", cost=1.0)

        experiment = Experiment(agent=talk, budget=6)
        """,
    )
    project.env["PROVEOUT_RESULTS"] = results
    words = ("run", "--json", "--max-concurrency", "10")
    processes = [
        project.start(*words, "--group", "night"),
        project.start(*words, env={"PROVEOUT_GROUP": "night"}),
    ]
    wait_until(lambda: len(journal.lines) == 2, timeout=180)
    journal.give("go")
    runs = [project.finish(process) for process in processes]

    assert len(journal.lines) == 6
    for run in runs:
        assert run.result["completion"] == "incomplete"
        assert [warning["code"] for warning in run.warnings] == ["budget-exhausted"]
