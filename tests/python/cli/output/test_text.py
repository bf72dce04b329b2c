import math
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proveout._cli.output.cells import cells, clip, clip_middle, flow, folded, table
from proveout_common.text.display import money, one_line, percent, plain, seconds

ANY_TEXT = st.text(st.characters() | st.characters(categories=["Cc", "Cs", "Zl"]))
MIXED_WIDTHS = st.text("ab/ 世界é\u0301🙂", max_size=40)


@given(ANY_TEXT)
def test_plain_text_holds_nothing_that_a_terminal_acts_on(text):
    assert {c for c in plain(text) if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp")} <= {"\n", "\t"}
    assert len(one_line(text).splitlines()) <= 1


def test_plain_writes_controls_out_and_keeps_the_rest():
    assert plain("\x1b[31m[bold]é世\r\n\tx\x00\ud800\u202e") == "\\x1b[31m[bold]é世\n\tx\\x00\\ud800\\u202e"


def test_a_long_line_keeps_its_start_and_its_end():
    assert one_line("Traceback\n" + "x" * 500 + "\nKeyError: 3\n", 24) == "Traceback xx ... KeyError: 3"


@pytest.mark.parametrize(
    ("amount", "text"),
    [
        (None, "unknown"),
        (math.nan, "unknown"),
        (0, "$0.00"),
        (0.00119, "$0.00119"),
        (0.05, "$0.05"),
        (0.42, "$0.42"),
        (1234.5, "$1,234.50"),
    ],
)
def test_money(amount, text):
    assert money(amount) == text


def test_a_partial_sum_says_so():
    assert money(1, partial=True) == "$1.00 (partial)"


@pytest.mark.parametrize(
    ("duration", "text"),
    [(0.012, "12ms"), (0.9999, "1.0s"), (9.97, "10s"), (59.7, "1m00s"), (7500, "2h05m"), (273_600, "3d04h")],
)
def test_seconds(duration, text):
    assert seconds(duration) == text


def test_a_rate_is_never_rounded_to_none_or_all():
    assert [percent(rate) for rate in (0, 0.00001, 0.5, 0.99999, 1)] == ["0%", "0.1%", "50%", "99.9%", "100%"]


@given(MIXED_WIDTHS, st.integers(0, 30))
def test_clipped_text_fits_and_text_that_fits_is_whole(text, width):
    for clipped in (clip(text, width, "…"), clip_middle(text, width, "…")):
        assert cells(clipped) <= width
        assert (clipped == text) == (cells(text) <= width)


@given(MIXED_WIDTHS, st.integers(2, 30))
def test_folding_fits_and_loses_only_spaces(text, width):
    lines = folded(text, width)
    assert all(cells(line) <= width for line in lines)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")


def test_clipping_counts_no_colour_code_and_leaves_none_open():
    assert clip("\x1b[31mfailed badly\x1b[0m today", 7, "…") == "\x1b[31mfailed…\x1b[0m"


def test_columns_align_by_cells():
    assert table([["世界", "1"], ["a", "22"]], right={1}) == ["世界   1", "a     22"]


def test_parts_flow_onto_further_lines_whole():
    assert flow(["one two", "", "three", "four"], 14, ", ", "  ") == ["one two, three", "  four"]
