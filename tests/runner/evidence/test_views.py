"""The transcript, marked source, timeline and patch, from evidence that any agent could have given."""

import pytest

from proveout_protos import model_pb2 as model
from proveout_protos import views_pb2 as views
from proveout_protos.model_pb2 import Attempt, Event, Evidence, Reply, SourceLine
from proveout_protos.views_pb2 import ViewRequest
from proveout_runner.evidence import patch
from proveout_runner.evidence.views import views_of

PATCH = (
    b"diff --git a/link b/link\ndeleted file mode 100644\nindex 1..0\n--- a/link\n+++ /dev/null\n"
    b"@@ -1 +0,0 @@\n-diff --git a/x b/x\n"
    b"diff --git a/link b/link\nnew file mode 120000\nindex 0..2\n--- /dev/null\n+++ b/link\n"
    b"@@ -0,0 +1 @@\n+target\n\\ No newline at end of file\n"
    b"diff --git a/logo b/logo\nindex 0..3\nGIT binary patch\nliteral 1\nIcmZPo000310RR91\n\n"
    b'diff --git "a/caf\\351" "b/caf\\351"\nindex 4..5\n--- "a/caf\\351"\n+++ "b/caf\\351"\n'
    b"@@ -7,2 +7,2 @@\n same\n--- old\n+++ new\xe9\r\n"
)


def viewed(evidence, attempt=None, blobs=None, **wanted):
    return views_of(attempt or Attempt(), evidence, ViewRequest(**wanted), (blobs or {}).__getitem__)


def patch_of(**limits):
    files = [{"path": "caf\\xe9", "raw_path": b"caf\xe9"}, {"path": "link"}, {"path": "logo"}]
    evidence = Evidence(diff={"files": files, "patch_sha256": "p"})
    return viewed(evidence, blobs={"p": PATCH}, patch=True, **limits).patch.files


def test_only_what_is_asked_for_is_worked_out_or_read():
    evidence = Evidence(sources={"a.py": "lost"}, diff={"patch_sha256": "lost"})

    assert [field.name for field, _ in viewed(evidence, timeline=True).ListFields()] == ["timeline"]


def test_commands_go_between_turns_or_before_their_turns_last_words():
    evidence = Evidence()
    evidence.turns.add(start=1, reply=Reply(text="Done.", events=[Event(type="thinking")]))
    evidence.commands.add(argv=["sh", "-c", "ls | wc"], start=2, turn=0, exit_code=0)
    evidence.commands.add(argv=["echo", "a b"], start=0)

    cards = viewed(evidence, transcript=True).transcript.cards

    assert [(card.id, card.status, card.command_line) for card in cards] == [
        ("cmd1", "failed", "echo 'a b'"),
        ("t0.c0", "", ""),
        ("t0.c1", "", ""),
        ("cmd0", "completed", "ls | wc"),
        ("t0.c2", "", ""),
    ]


def test_a_call_points_at_its_result_in_a_later_turn():
    calls = [Event(type="action.called", call_id=name) for name in "ab"]
    evidence = Evidence()
    evidence.turns.add(reply=Reply(events=calls, status=model.TURN_STATUS_WAITING))
    evidence.turns.add(index=1, start=1, reply=Reply(events=[Event(type="action.result", call_id="b")]))

    _, unanswered, answered, _ = viewed(evidence, transcript=True).transcript.cards

    assert (unanswered.lacks_result, unanswered.HasField("result")) == (True, False)
    assert (answered.status, answered.result) == ("completed", views.EventPosition(turn=1, event=0))


@pytest.mark.parametrize(
    ("text", "is_new"),
    [("One.", False), ("Two.\n\nThree.", False), (" ", False), ("One. Two.", True), ("So: Three.", True)],
)
def test_a_reply_that_only_repeats_messages_keeps_just_its_data(text, is_new):
    said = [Event(type="message", text=each) for each in ("One.", "Two.", "Three.")]
    evidence = Evidence(turns=[{"reply": Reply(text=text, data_json="1", events=said)}])

    last = viewed(evidence, transcript=True).transcript.cards[-1]

    assert last.kind == (views.CARD_KIND_REPLY if is_new else views.CARD_KIND_DATA)


def test_marks_are_in_stored_files_and_in_others():
    here, elsewhere = SourceLine(file="z.py", line=2), SourceLine(file="a.py", line=9)
    evidence = Evidence(sources={"z.py": "z"}, turns=[{"source": here}])
    evidence.checks.add(source=here, outcome=model.CHECK_OUTCOME_UNAVAILABLE, optional=True)
    evidence.checks.add(source=here, outcome=model.CHECK_OUTCOME_FAILED)
    evidence.commands.add(source=here, turn=0)
    evidence.commands.add(source=here)

    stored, other = viewed(
        evidence, Attempt(error={"source": elsewhere}), {"z": b"x"}, source=True
    ).source.files

    mark = views.Mark(line=2, checks=[0, 1], turns=[0], commands=[1], worst_check=1)
    assert stored == views.MarkedFile(path="z.py", text="x", marks=[mark])
    assert other == views.MarkedFile(path="a.py", marks=[views.Mark(line=9, error=True)])


def test_every_span_has_a_place_even_in_a_circle_or_without_an_end():
    evidence = Evidence()
    evidence.spans.add(name="a", span_id="a", parent_id="b", start_unix_nano=10**9, end_unix_nano=3 * 10**9)
    evidence.spans.add(name="b", span_id="b", parent_id="a", start_unix_nano=2 * 10**9)

    assert list(viewed(evidence, timeline=True).timeline.spans) == [
        views.TimelineEntry(name="b", start=1, span=1),
        views.TimelineEntry(name="a", depth=1, duration=2, span=0),
    ]


def test_a_chain_of_spans_of_any_depth_crosses_the_wire():
    spans = [{"span_id": f"{n}", "parent_id": f"{n - 1}", "start_unix_nano": 1} for n in range(1500)]

    sent = viewed(Evidence(spans=spans[::-1]), timeline=True).SerializeToString()

    assert [entry.depth for entry in views.Views.FromString(sent).timeline.spans] == list(range(1500))


def test_a_patch_is_numbered_lines_whatever_its_files_hold():
    deleted, linked, logo, edited = patch_of()

    assert [file.change for file in (deleted, linked, logo, edited)] == [1, 1, 2, 0]
    assert deleted.header == "diff --git a/link b/link\ndeleted file mode 100644\n--- a/link\n+++ /dev/null"
    assert linked.lines[-1].kind == views.PATCH_LINE_KIND_NOTE
    assert (logo.is_binary, logo.has_binary_content, len(logo.lines)) == (True, True, 0)
    assert (edited.added, edited.removed) == (1, 1)
    assert [(line.old_number, line.new_number, line.text) for line in edited.lines[1:]] == [
        (7, 7, "same"),
        (8, 0, "-- old"),
        (0, 8, "++ new\\xe9\r"),
    ]


@pytest.mark.parametrize(
    ("limits", "counts"),
    [
        ({"most_lines": 3}, [(2, 0), (1, 2), (0, 0), (0, 4)]),
        ({"most_lines_of_a_file": 2}, [(2, 0), (2, 1), (0, 0), (2, 2)]),
        ({"most_lines": 0}, [(0, 2), (0, 3), (0, 0), (0, 4)]),
    ],
)
def test_lines_past_a_limit_are_counted(limits, counts):
    files = patch_of(**limits)

    assert [(len(file.lines), file.lines_left_out) for file in files] == counts
    assert (files[-1].added, files[-1].removed) == (1, 1)


def test_a_line_that_does_not_fit_the_response_is_left_out_whole(monkeypatch):
    monkeypatch.setattr(patch, "_MOST_BYTES", 20)

    first = patch_of()[0]

    assert ([line.text for line in first.lines], first.lines_left_out) == (["@@ -1 +0,0 @@"], 1)
