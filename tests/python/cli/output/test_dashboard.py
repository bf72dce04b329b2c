import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proveout._cli.output.cells import cells
from proveout._cli.output.dashboard import bar, dashboard
from proveout._cli.output.terminal import Style
from proveout_protos.runner_pb2 import Progress
from tests.support.feedback import HOSTILE, counts, progress

UNICODE = Style(unicode=True)
NAMES = st.sampled_from(["a", "codex", "团队/模型-大", "very/long/" * 12 + "17", HOSTILE, "🙂" * 30])
NUMBERS = st.sampled_from([0, 0, 1, 7, 100_000])
COUNTS = st.builds(
    counts,
    **dict.fromkeys(["reused", "running", "elsewhere", "queued", "passed", "failed", "errored"], NUMBERS),
)
ACTIVE = st.fixed_dictionaries(
    {"experiment": NAMES, "eval": NAMES, "note": NAMES | st.just(""), "number": NUMBERS, "elapsed": NUMBERS},
    optional={"phase": st.sampled_from(["diff", "ledger.baseline"])},
)
PROGRESS = st.builds(
    Progress,
    counts=COUNTS,
    cost=st.none() | st.floats(0, 1e6),
    cost_is_partial=st.booleans(),
    seconds_left=st.none() | st.floats(0, 1e7),
    active=st.lists(ACTIVE, max_size=20),
    waits=st.lists(st.fixed_dictionaries({"message": NAMES}), max_size=6),
    experiments=st.dictionaries(NAMES, COUNTS),
)


def busy(active=3):
    rows = [
        {
            "experiment": "codex",
            "eval": f"solve/{n}",
            "phase": "agent.run",
            "elapsed": 62,
            "note": "editing a.py",
        }
        for n in range(active)
    ]
    state = progress(rows, passed=40, failed=6, errored=1, queued=53 - active, elapsed=125)
    state.MergeFrom(Progress(cost=1.5, seconds_left=200))
    return state


@given(PROGRESS, st.integers(1, 200), st.integers(1, 50), st.booleans(), st.booleans())
def test_any_progress_fits_any_terminal(state, columns, rows, colour, unicode):
    frame = dashboard(state, 0.1, (columns, rows), Style(colour, unicode), stopping=rows % 2 == 0)
    assert len(frame) <= max(rows - 2, 0)
    for row in frame:
        assert cells(row) < columns
        assert not re.search(r"[\x00-\x1f\x7f-\x9f]", re.sub(r"\x1b\[\d+m", "", row) if colour else row)


@pytest.mark.parametrize("columns", [40, 60, 100, 200])
def test_counts_cost_time_and_active_attempts_show_at_every_width(columns):
    text = "\n".join(dashboard(busy(), 0, (columns, 24), UNICODE))
    for words in ("47/100", "40 passed", "6 failed", "1 errored", "3 running", "50 queued"):
        assert words in text
    for words in ("$1.50", "2m05s", "about 3m20s left", "solve/2", "agent.run", "1m02s"):
        assert words in text
    assert ("editing a.py" in text) == (columns >= 60)


def test_tokens_show_once_some_are_used():
    state = busy()
    assert "tokens" not in "".join(dashboard(state, 0, (100, 24), UNICODE))
    state.tokens = 12_345
    assert "12,345 tokens" in "".join(dashboard(state, 0, (100, 24), UNICODE))


def test_clocks_go_on_between_messages():
    text = "\n".join(dashboard(busy(), 10, (100, 24), UNICODE))
    assert "2m15s" in text
    assert "1m12s" in text


@pytest.mark.parametrize(("rows", "shown"), [(50, 10), (10, 4)])
def test_attempts_that_do_not_fit_are_counted(rows, shown):
    frame = dashboard(busy(active=30), 0, (100, rows), UNICODE)
    assert sum("agent.run" in row for row in frame) == shown
    assert frame[-1] == f"  and {30 - shown} more"


def test_a_row_says_why_work_waits():
    waits = [{"kind": "lease", "message": "Another run has 4 evals.", "elapsed": 9}]
    assert dashboard(progress(waits=waits, elsewhere=4), 0, (80, 24), UNICODE)[-1][2:] == (
        "Another run has 4 evals.  9s"
    )


def test_each_of_several_experiments_has_a_row():
    state = busy()
    state.experiments["codex"].CopyFrom(counts(passed=40, queued=10))
    state.experiments["claude"].CopyFrom(counts(failed=6, errored=1, queued=43))
    rows = [re.sub("[━×!─]{6,}", "", row).split() for row in dashboard(state, 0, (100, 24), UNICODE)]
    assert ["claude", "7/50", "✗", "6", "!", "1"] in rows
    assert ["codex", "40/50", "✓", "40"] in rows


def test_one_failure_and_one_attempt_left_both_show_in_the_bar():
    assert bar(counts(passed=100_000, failed=1, running=1), 10, UNICODE) == "━━━━━━━━×─"


def test_a_terminal_without_unicode_gets_ascii():
    assert "".join(dashboard(busy(active=30), 0, (45, 24), Style())).isascii()
