"""The sums that the store keeps for the viewer, against a recomputation from the attempts themselves."""

import contextlib
from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proveout_protos.model_pb2 import (
    VERDICT_ERRORED,
    VERDICT_FAILED,
    VERDICT_PASSED,
    VERDICT_SKIPPED,
    Attempt,
)
from proveout_protos.runner_pb2 import CleanRequest, ListAttemptsRequest
from proveout_runner.stats.summary import Tally
from proveout_runner.store.attempts import NewAttempt, insert_attempts, insert_reuses, new_locator
from proveout_runner.store.blobs import FolderBlobs
from proveout_runner.store.cleaning import clean
from proveout_runner.store.runs import find_members, read_attempts
from proveout_runner.store.schema import migrate
from proveout_runner.store.sqlite import SqliteDatabase
from proveout_runner.store.standings import place_of
from proveout_runner.viewer.queries import (
    Filter,
    attempts_of_eval,
    covers_the_same_evals,
    read_grid,
    read_leaderboard,
)

VERDICTS = (VERDICT_PASSED, VERDICT_FAILED, VERDICT_ERRORED, VERDICT_SKIPPED)
MOST_TELLING_FIRST = (VERDICT_FAILED, VERDICT_ERRORED, VERDICT_PASSED, VERDICT_SKIPPED)

attempts = st.builds(
    Attempt,
    experiment=st.sampled_from("ab"),
    eval=st.sampled_from(["e/2", "e/02", "e/10"]),
    verdict=st.sampled_from(VERDICTS),
    cost=st.sampled_from([None, 0, 0.1, 0.7]),
    cost_is_partial=st.booleans(),
    duration=st.sampled_from([0.3, 2]),
    started_at=st.sampled_from([0, 4e9]),
)
# Runs overlap, so an older one may write after a newer one.
runs = st.integers(1, 4)
steps = st.one_of(
    st.tuples(st.just("add"), runs, st.lists(attempts, min_size=1, max_size=6)),
    st.tuples(st.just("reuse"), runs, st.lists(st.integers(0, 30), max_size=6)),
    st.tuples(st.just("clean"), runs, st.booleans()),
)


@contextlib.contextmanager
def new_database():
    with contextlib.closing(SqliteDatabase(":memory:")) as database:
        migrate(database)
        yield database


def add(database, run, made):
    for attempt in made:
        attempt.locator = new_locator()
    insert_attempts(database, run, [NewAttempt(attempt, b"", "", "", "") for attempt in made])


def latest(database):
    found = defaultdict(list)
    for _, attempt in read_attempts(database, find_members(database, ListAttemptsRequest())):
        found[attempt.eval, attempt.experiment].append(attempt)
    return found


def figures(summary):
    names = ("evals", "passed", "failed", "errored", "skipped", "flaky", "cost_is_partial", "mean_duration")
    return [
        *(getattr(summary, name) for name in names),
        *(getattr(summary, name) if summary.HasField(name) else None for name in ("cost", "pass_rate")),
        *summary.interval,
        *(by_k[k] for by_k in (summary.pass_at, summary.pass_all) for k in sorted(by_k)),
    ]


def assert_as_recomputed(database):
    expected = latest(database)
    grid = read_grid(database, Filter(), 100, 0)
    assert {(eval_id, name) for eval_id, cells in grid.items() for name in cells} == set(expected)
    tallies = {name: Tally(name) for _, name in expected}
    for (eval_id, name), group in expected.items():
        cell, verdicts = grid[eval_id][name], [attempt.verdict for attempt in group]
        assert [cell.passed, cell.failed, cell.errored, cell.skipped] == list(map(verdicts.count, VERDICTS))
        opened = next(attempt for attempt in group if attempt.locator == cell.locator)
        assert opened.verdict == min(verdicts, key=MOST_TELLING_FIRST.index)
        listed = [one for one, replaced in attempts_of_eval(database, eval_id, 999, 0) if not replaced]
        assert {one.locator for one in listed if one.experiment == name} == {one.locator for one in group}
        for attempt in group:
            tallies[name].add(attempt)
    board = {entry.summary.id: figures(entry.summary) for entry in read_leaderboard(database)}
    assert board == {name: pytest.approx(figures(tally.summary())) for name, tally in tallies.items()}


@given(st.lists(steps, min_size=4, max_size=12))
def test_the_standings_equal_a_recomputation_after_every_step(tmp_path_factory, history):
    blobs = FolderBlobs(tmp_path_factory.getbasetemp() / "no-blobs")
    with new_database() as database:
        for action, run, what in history:
            if action == "add":
                add(database, run, what)
            elif action == "clean":
                clean(database, blobs, CleanRequest(all=what))
            elif others := database.execute("SELECT seq FROM attempts WHERE run != ?", (run,)):
                insert_reuses(database, run, [others[at % len(others)][0] for at in what])
            assert_as_recomputed(database)


def test_evals_are_in_the_order_of_their_numbers_and_a_filter_is_no_pattern():
    ids = ["a/2", "a/10", "a/10/1", "a/100", "b%", "b_", "bx"]
    with new_database() as database:
        add(database, 1, [Attempt(experiment="x", eval=name, verdict=VERDICT_PASSED) for name in sorted(ids)])

        assert list(read_grid(database, Filter(), 100, 0)) == ids
        assert list(read_grid(database, Filter(), 2, 1)) == ids[1:3]
        assert list(read_grid(database, Filter("B%"), 100, 0)) == ["b%"]
        assert list(read_grid(database, Filter("b_"), 100, 0)) == ["b_"]


@pytest.mark.parametrize(("others", "same"), [("ab", True), ("a", False), ("ac", False), ("abC", True)])
def test_rates_over_other_evals_are_noticed_even_if_there_are_as_many(others, same):
    """A capital is an eval that skipped itself."""
    made = [
        Attempt(experiment=name, eval=one, verdict=VERDICT_SKIPPED if one.isupper() else VERDICT_PASSED)
        for name, evals in (("x", "ab"), ("y", others))
        for one in evals
    ]
    with new_database() as database:
        add(database, 1, made)

        assert covers_the_same_evals(database, read_leaderboard(database)) == same


@given(st.sets(st.lists(st.sampled_from(["0", "1", "01", "/", "1" * 98])).map("".join), min_size=10))
def test_no_two_evals_share_a_place(ids):
    assert len(set(map(place_of, ids))) == len(ids)
