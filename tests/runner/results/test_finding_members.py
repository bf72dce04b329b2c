import contextlib

from hypothesis import given
from hypothesis import strategies as st

from proveout_common.results.selection import selects
from proveout_protos.model_pb2 import VERDICT_PASSED, Attempt
from proveout_protos.runner_pb2 import ListAttemptsRequest, RunRecord
from proveout_runner.store.attempts import NewAttempt, insert_attempts, insert_reuses, new_locator
from proveout_runner.store.runs import Member, find_members, insert_run, latest_members
from proveout_runner.store.schema import migrate
from proveout_runner.store.sqlite import SqliteDatabase

EVALS = st.sampled_from(["a", "a/", "a/b", "a/b/c", "a0", "a.", "ab", "a/\0", "a/é", "%", "a_b"])
EXPERIMENTS = st.sampled_from(["x", "x/y", "xy"])
RUNS = st.integers(1, 3)


@contextlib.contextmanager
def store_with(attempts):
    """Each is (experiment, eval, number, the run that made it, the runs that reused it)."""
    with contextlib.closing(SqliteDatabase(":memory:")) as database:
        migrate(database)
        for run in "123":
            insert_run(database, RunRecord(id=run))
        for seq, (experiment, eval_id, number, made, reused) in enumerate(attempts, 1):
            attempt = Attempt(experiment=experiment, eval=eval_id, number=number, verdict=VERDICT_PASSED)
            attempt.locator = new_locator()
            insert_attempts(database, made, [NewAttempt(attempt, b"", "", "", "")])
            for run in reused - {made}:
                insert_reuses(database, run, [seq])
        yield database


@given(
    st.lists(st.tuples(EXPERIMENTS, EVALS, st.integers(0, 1), RUNS, st.sets(RUNS)), min_size=5, max_size=30),
    st.lists(EXPERIMENTS, max_size=2),
    st.lists(EVALS, max_size=3),
)
def test_index_ranges_find_what_reading_every_row_would(attempts, experiments, evals):
    chosen = [
        (Member(experiment, eval_id, number, seq, made), reused | {made})
        for seq, (experiment, eval_id, number, made, reused) in enumerate(attempts, 1)
        if selects(experiments, experiment) and selects(evals, eval_id)
    ]

    def latest(runs):
        members = [member._replace(run=run) for member, own in chosen for run in own & runs]
        return sorted(one for one in members if one.run == max(m.run for m in members if m[:2] == one[:2]))

    selection = {"experiments": experiments, "evals": evals}
    with store_with(attempts) as database:

        def find(**which):
            return find_members(database, ListAttemptsRequest(selection=selection, **which))

        assert find() == latest({1, 2, 3})
        assert find(run="2") == latest({2})
        assert find(run="unknown") == []
        assert find(history=True) == sorted(member for member, _ in chosen)
        if selects(experiments, "x"):
            expected = [member for member in latest({1, 2}) if member.experiment == "x"]
            assert latest_members(database, "x", evals, [1, 2]) == expected


def test_the_work_of_finding_one_eval_does_not_grow_with_the_store():
    def steps(evals, **which):
        with store_with([(name, f"a/{n}", 0, 1, {2}) for name in "xy" for n in range(evals)]) as database:
            taken = []
            database._connection.set_progress_handler(lambda: taken.append(1), 1)
            found = find_members(database, ListAttemptsRequest(selection={"evals": ["a/7"]}, **which))
            assert len(found) == 2
            return len(taken)

    for which in ({}, {"history": True}, {"run": "1"}, {"run": "2"}):
        assert steps(300, **which) < 1.2 * steps(10, **which), which
