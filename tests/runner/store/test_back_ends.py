"""What every store must do, on SQLite and on PostgreSQL."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from proveout_common.rpc.faults import Fault
from proveout_protos.model_pb2 import VERDICT_FAILED, VERDICT_PASSED, Attempt, Evidence
from proveout_protos.runner_pb2 import CleanRequest, ListAttemptsRequest
from proveout_runner.feedback import reducer
from proveout_runner.model.scheduling import Budget, Claim, FreeSlot, Release, Spend, Spending, Ticket
from proveout_runner.schedule import scheduler
from proveout_runner.store import leases
from proveout_runner.store.attempts import NewAttempt, insert_reuses, new_locator, read_attempt
from proveout_runner.store.blobs import blob_digest
from proveout_runner.store.bucket import BucketBlobs
from proveout_runner.store.cleaning import clean
from proveout_runner.store.database import Locks, Retrier
from proveout_runner.store.leases import Account, LeaseHolder, Write
from proveout_runner.store.postgres import STEPS as POSTGRES_STEPS
from proveout_runner.store.runs import find_members
from proveout_runner.store.schema import STEPS, migrate
from proveout_runner.viewer.queries import Filter, read_grid
from tests.runner.viewer.test_standings import add, assert_as_recomputed
from tests.support import simulation
from tests.support.project import wait_until
from tests.support.store_servers import Relay, query

pytestmark = pytest.mark.slow

TICKET = Ticket("x", "e", 0)


def holder(database, run, lease=600, **options):
    joined = LeaseHolder(database, run, "another-host/1/1", lease, **options)
    with database.transaction(Locks()):
        joined.enter()
    return joined


def new_attempt(ticket, **fields):
    attempt = Attempt(**ticket._asdict(), locator=new_locator(), verdict=VERDICT_PASSED, duration=1, cost=0.5)
    return NewAttempt(attempt, fields.pop("evidence", b""), "", "", "", **fields)


def together(count, work):
    barrier = threading.Barrier(count, timeout=120)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda number: work(number, barrier.wait), range(1, count + 1)))


def test_first_runs_that_start_together_make_one_store(connect):
    def start(_, meet):
        meet()
        return connect().execute("SELECT version FROM format")

    assert together(4, start) == [[(len(STEPS),)]] * 4


def test_reading_makes_no_store(results, open_store):
    store = open_store(results)

    assert store.open(create=False) is None
    assert list(store.blobs.sizes()) == []
    assert open_store(results).open(create=False) is None


def test_a_group_goes_on_from_what_it_spent_in_a_store_of_format_1(connect, monkeypatch):
    with monkeypatch.context() as first:
        first.setattr("proveout_runner.store.sqlite.migrate", lambda database: migrate(database, STEPS[:1]))
        first.setattr("proveout_runner.store.postgres.STEPS", POSTGRES_STEPS[:1])
        old = connect()
    old.execute("INSERT INTO spending VALUES ('g', 'x', 'old', 2.5)")
    assert old.execute("SELECT version FROM format") == [(1,)]

    own = holder(connect(), 1, account=Account("g", "new"))
    (claimed,) = own.exchange([Claim(TICKET, None, Budget(5.0))])

    assert claimed.token and claimed.spent_by_others == Spending(2.5)


def test_a_newer_store_is_refused_and_a_failed_migration_changes_nothing(connect):
    database = connect()
    database.execute("INSERT INTO bases VALUES ('a', '?')")

    with pytest.raises(Fault):
        migrate(database, [*STEPS, ["DELETE FROM bases", "not sql"]])
    assert database.execute("SELECT * FROM bases") == [("a", "?")]

    migrate(database, [*STEPS, []])
    with pytest.raises(Fault, match=f"has format {len(STEPS) + 1}"):
        connect()


def test_any_text_is_an_id_and_ids_are_selected_by_their_bytes(connect):
    ids = ["a", "a\0", "a\0\1", "a\1\2", "a-b", "a/B", "a/b", "a/É'?%s$1", "a0", "A/b", "题/一"]
    database = connect()
    add(database, 1, [Attempt(experiment="x\0", eval=name, verdict=VERDICT_FAILED) for name in ids])

    def selected(*evals):
        return [one.eval for one in find_members(database, ListAttemptsRequest(selection={"evals": evals}))]

    assert selected() == list(read_grid(database, Filter(), 99, 0)) == sorted(ids)
    assert selected("a") == ["a", "a/B", "a/b", "a/É'?%s$1"]
    assert list(read_grid(database, Filter("É'?%S"), 99, 0)) == ["a/É'?%s$1"]
    shown = {show: len(read_grid(database, Filter(show=show), 99, 0)) for show in ("unsolved", "differing")}
    assert shown == {"unsolved": len(ids), "differing": 0}


def test_runs_that_race_store_each_attempt_once_and_keep_the_sums_right(connect):
    tickets = [Ticket(experiment, f"e/{number}", 0) for experiment in "xy" for number in range(70)]
    old = connect()
    add(old, 0, [Attempt(**ticket._asdict(), verdict=VERDICT_FAILED) for ticket in tickets])

    def run(number, meet):
        own, dice = holder(database := connect(), number), random.Random(number)
        todo, reused = list(tickets), []
        meet()
        while todo:
            batch = dice.sample(todo, min(len(todo), dice.choice([1, 5, 5, 20, 140])))
            requests = []
            for claimed in own.exchange([Claim(ticket, None) for ticket in batch]):
                if claimed.token:
                    todo.remove(ticket := claimed.ticket)
                    if found := [one.seq for one in claimed.stored if one.verdict == VERDICT_PASSED]:
                        reused += found
                    else:
                        requests.append(Write(ticket, claimed.token, new_attempt(ticket)))
                    requests.append(Release(*ticket[:2]))
            assert all(written.accepted for written in own.exchange(requests))
        with database.transaction(Locks(experiments="xy")):
            insert_reuses(database, number, reused)
            own.leave()

    together(5, run)

    assert sorted(old.execute("SELECT experiment, eval, number FROM attempts WHERE run > 0")) == sorted(
        tickets
    )
    assert old.execute("SELECT * FROM leases") == []
    for experiment in "xy":
        sums = "SELECT run, passed, evals, cost FROM standings WHERE experiment = ?"
        assert old.execute(sums, (experiment,)) == [(5, 1, 70, 35)]


def test_runs_that_race_for_slots_get_no_more_than_there_are(connect):
    def run(number, meet):
        own, wins = holder(connect(), number), []
        for turn in range(15):
            ticket = Ticket("x", f"{number}/{turn}", 0)
            meet()
            wins += [turn] * bool(own.exchange([Claim(ticket, 2)])[0].token)
            meet()
            own.exchange([FreeSlot(ticket)])
        return wins

    assert Counter(turn for wins in together(5, run) for turn in wins) == dict.fromkeys(range(15), 2)


def test_a_silent_run_is_taken_over_and_fenced(connect):
    silent, taker = holder(connect(), 1), holder(connect(), 2, lease=0.5)
    (first,) = silent.exchange([Claim(TICKET, 1)])

    second = wait_until(lambda: [one for one in taker.exchange([Claim(TICKET, 1)]) if one.token])[0]

    assert second.took_over
    assert not silent.exchange([Write(TICKET, first.token, new_attempt(TICKET))])[0].accepted
    assert taker.exchange([Write(TICKET, second.token, new_attempt(TICKET))])[0].accepted
    assert connect().execute("SELECT run FROM attempts") == [(2,)]


def test_only_one_run_adopts_a_dead_runs_teardown(connect):
    holder(database := connect(), 9).owe_teardown("x")
    database.execute("DELETE FROM holders")

    def run(number, meet):
        own = holder(connect(), number)
        meet()
        return own.adopt_teardowns()

    assert sorted(together(3, run)) == [[], [], ["x"]]


def test_a_run_learns_what_the_others_of_its_group_spent(connect):
    first, second, stranger = (
        holder(connect(), run, account=Account(group, str(run))) for run, group in enumerate("ggh")
    )
    first.exchange([Spend("x", Spending(1.0, 1)), Spend("y", Spending(16.0, 1))])
    first.exchange([Spend("x", Spending(2.0, 2, 1))])
    stranger.exchange([Spend("x", Spending(4.0, 1))])

    (claimed,) = second.exchange([Spend("x", Spending(8.0, 1)), Claim(TICKET, None)])

    assert claimed.spent_by_others == Spending(2.0, 2, 1)


@pytest.mark.parametrize(("estimate", "room"), [(None, 2), (1.0, 5)])
def test_runs_that_claim_together_reserve_no_more_than_their_budget(connect, estimate, room):
    def claim(run, meet):
        own = holder(connect(), run, account=Account("group", str(run)))
        meet()
        claims = [Claim(Ticket("x", f"{run}/{n}", 0), None, Budget(5.0, estimate)) for n in range(4)]
        return sum(own.exchange([one])[0].token is not None for one in claims)

    assert sum(together(4, claim)) == room


@pytest.fixture(params=["folder", "database", "bucket"])
def new_store(request, open_store):
    """Makes a store of its own at each call. Those with a bucket are given the same one."""

    def new_store():
        environ = {}
        if request.param == "bucket":
            s3 = request.getfixturevalue("s3")
            environ = {"PROVEOUT_BLOBS": f"s3://{s3.BUCKET}/team/a", **s3.environ}
        results = new_locator()
        if request.param != "folder":
            results = request.getfixturevalue("postgres").new_database()
        store = open_store(results, environ)
        return store.open(create=True), store.blobs

    return new_store


def test_blobs_come_back_whole_and_cleaning_deletes_only_its_own_unused_ones(new_store):
    (database, blobs), (_, neighbour) = new_store(), new_store()
    large, spare = random.Random(1).randbytes(3_000_000), b""
    evidence = Evidence(sources={"e.py": blob_digest(large), "x" * 9000: ""})
    new = new_attempt(TICKET, evidence=evidence.SerializeToString(), blobs={blob_digest(large): large})
    for digest, content in [*new.take_blobs().items(), (blob_digest(spare), spare)] * 2:
        blobs.put(digest, content)
    neighbour.put(blob_digest(spare), spare)
    own = holder(database, 1)
    own.exchange([Write(TICKET, own.exchange([Claim(TICKET, None)])[0].token, new)])

    with pytest.raises(Fault, match="A run is using this store"):
        clean(database, blobs, CleanRequest())
    own.leave()
    assert clean(database, blobs, CleanRequest()).blobs == 1

    assert read_attempt(database, blobs, new.attempt.locator)[1] == evidence
    assert blobs.get(blob_digest(large)) == large
    assert neighbour.get(blob_digest(spare)) == spare
    for absent in (blob_digest(spare), "../README"):
        with pytest.raises(Fault, match="has no blob"):
            blobs.get(absent)
    blobs.put(blob_digest(b"true"), b"false")
    with pytest.raises(Fault, match="damaged"):
        blobs.get(blob_digest(b"true"))
    assert clean(database, blobs, CleanRequest(all=True)).attempts == 1
    assert list(blobs.sizes()) == []


class TestPostgres:
    @pytest.fixture
    def results(self, postgres):
        return postgres.new_database()

    def test_the_simulated_schedules_keep_every_rule(self, connect, monkeypatch):
        database = connect()
        monkeypatch.setattr(database, "close", lambda: None)
        monkeypatch.setattr(simulation, "migrate", lambda _: None)

        def emptied(_, clock):
            for table in ("attempts", "cells", "standings", "holders", "leases", "slots", "spending"):
                database.execute(f"DELETE FROM {table}")
            database.now = clock
            return database

        monkeypatch.setattr(simulation, "SqliteDatabase", emptied)
        seen = Counter()
        for seed in range(30):
            seen += simulation.World(seed, simulation.Subject(scheduler, reducer, leases)).play()
            assert_as_recomputed(database)
        assert all(seen[path] for path in ("takeover", "Reuse", "Starved"))

    def test_the_time_is_the_servers(self, connect, monkeypatch):
        first, second = holder(connect(), 1), holder(connect(), 2, lease=30)
        first.exchange([Claim(TICKET, None)])
        real = time.time()
        monkeypatch.setattr(time, "time", lambda: real + 86400)

        assert second.exchange([Claim(TICKET, None)])[0].leased
        assert abs(connect().now() - real) < 600

    def test_runs_on_other_evals_do_not_wait_and_a_stalled_transaction_is_undone(self, results, open_store):
        stalled = open_store(results, longest_stall=3).open(create=True)
        own = holder(open_store(results, longest_stall=0.2).open(create=True), 2)
        claim = [Claim(TICKET, None)]

        with pytest.raises(Fault), stalled.transaction(Locks([TICKET[:2]])):
            stalled.execute("INSERT INTO leases VALUES ('x', 'e', 1, 1)")
            # This raises if it has to wait.
            other = own.exchange([Claim(Ticket("x", "other", 0), 5)])
            waited = Retrier(60).call(lambda: own.exchange(claim))

        assert other[0].token and waited[0].token and not waited[0].took_over

    def test_a_run_that_is_only_ever_denied_waits_for_no_lock_and_still_beats(self, results, open_store):
        owner = holder(busy := open_store(results).open(create=True), 1)
        own = holder(open_store(results, longest_stall=0.2).open(create=True), 2, lease=6)
        owner.exchange([Claim(TICKET, None)])
        own.exchange([Claim(TICKET, None)])
        beat = "SELECT heartbeat FROM holders WHERE run = 2"
        first = busy.execute(beat)

        with busy.transaction(Locks([TICKET[:2]])):
            while busy.execute(beat) == first:
                assert own.exchange([Claim(TICKET, None)])[0].leased

    @pytest.mark.parametrize("lost", ["request", "answer"])
    def test_a_commit_that_is_cut_takes_effect_once(self, postgres, results, open_store, lost):
        with Relay(postgres) as relay:
            own = holder(database := open_store(relay.url(results)).open(create=True), 1)

            def exchange(*requests):
                fates = iter([lost, lost])
                relay.on_commit = lambda: next(fates, None)
                answers = Retrier(60).call(lambda: own.exchange(requests))
                assert list(fates) == []
                return answers

            (claimed,) = exchange(Claim(TICKET, 1))
            new = new_attempt(TICKET)
            (written,) = exchange(Write(TICKET, claimed.token, new), FreeSlot(TICKET), Release("x", "e"))

            assert written.accepted
            assert database.execute("SELECT locator FROM attempts") == [(new.attempt.locator,)]
            assert_as_recomputed(database)

    def test_after_an_outage_longer_than_a_lease_nobody_takes_anything_over(self, connect):
        owner, other = holder(connect(), 1), holder(database := connect(), 2)
        owner.exchange([Claim(TICKET, 1)])
        owner.owe_teardown("x")
        now = database.now() + 3600
        database.now = lambda: now
        newcomer = holder(database, 3)

        for run in (other, newcomer):
            claims = run.exchange([Claim(TICKET, None), Claim(Ticket("x", "other", 0), 1)])
            assert [claimed.token for claimed in claims] == [None, None]
        assert newcomer.doubts_a_teardown() and newcomer.adopt_teardowns() == []

        now += 201
        assert other.exchange([Claim(TICKET, None)])[0].took_over
        assert not newcomer.doubts_a_teardown() and newcomer.adopt_teardowns() == ["x"]

    def test_an_outage_that_does_not_end_is_given_up_once(self, postgres, results, open_store):
        with Relay(postgres) as relay:
            own = holder(open_store(relay.url(results)).open(create=True), 1)
            relay.on_commit = lambda: "request"
            persistence, tries = Retrier(1), []

            for _ in range(2):
                tries.clear()
                with pytest.raises(Fault, match="It was tried for 1 s"):
                    persistence.call(lambda: tries.append(1) or own.exchange([]))

        assert tries == [1]

    def test_a_database_with_other_tables_is_left_alone(self, postgres, results, open_store):
        query(results, "CREATE TABLE leases (tenant text); CREATE SCHEMA own")

        with pytest.raises(Fault, match="a schema of its own"):
            open_store(results).open(create=True)

        open_store(f"{results}?options=-csearch_path%3Down").open(create=True)
        assert query(results, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("leases",)]

    def test_the_blobs_home_is_checked_and_then_kept(self, results, open_store, s3):
        def settle(blobs, **environ):
            store = open_store(results, {"PROVEOUT_BLOBS": blobs, **s3.environ, **environ})
            store.open(create=True)
            return store

        with pytest.raises(Fault, match=r"s3://mistyped/.* Check that the bucket exists"):
            settle("s3://mistyped")
        with pytest.raises(Fault, match="SignatureDoesNotMatch"):
            settle(f"s3://{s3.BUCKET}", AWS_SECRET_ACCESS_KEY="wrong")
        settle(f"s3://{s3.BUCKET}").blobs.put(blob_digest(b"a"), b"a")

        with pytest.raises(Fault, match=f"has its blobs in s3://{s3.BUCKET}, not in s3://{s3.BUCKET}/b"):
            settle(f"s3://{s3.BUCKET}/b")
        assert settle("").blobs.get(blob_digest(b"a")) == b"a"
        assert query(results, "SELECT * FROM blobs") == []


def test_a_blob_waits_for_a_bucket_that_is_away(s3):
    with Relay(s3) as relay:
        environ = s3.environ | {"AWS_ENDPOINT_URL": relay.url(s3.environ["AWS_ENDPOINT_URL"])}
        blobs, refusals = BucketBlobs(f"s3://{s3.BUCKET}/away", environ, 120), [True] * 3
        relay.refuses = lambda: refusals and refusals.pop()

        blobs.put(blob_digest(b"a"), b"a")

        assert (refusals, blobs.get(blob_digest(b"a"))) == ([], b"a")
