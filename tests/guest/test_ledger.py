import os
import time

import pytest

from proveout_protos import guest_pb2 as pb
from proveout_protos.model_pb2 import ChangeKind
from tests.support.guest_process import WINDOW, Refused


def kinds(files):
    return {file.path: ChangeKind.Name(file.change).removeprefix("CHANGE_KIND_").lower() for file in files}


def turn(guest, number, script):
    guest.snapshot()
    assert guest.shell(script).exit.code == 0
    guest.snapshot(number)


def changed(guest):
    diff, _ = guest.diff()
    assert not diff.unavailable
    return kinds(diff.files)


def patch_lines(guest):
    diff, blobs = guest.diff()
    lines = blobs[diff.patch_sha256].decode().splitlines()
    return [line for line in lines if line[0] in "+-" and line[:3] not in ("+++", "---")]


def test_only_what_changed_during_turns_is_the_agents(guest):
    guest.shell("echo 0 > old; echo 0 > gone")
    turn(guest, 0, "echo 1 > old; echo 1 > new")
    guest.shell("echo hidden > test.py; echo given > fixture")
    turn(guest, 1, "rm gone; echo 2 > new; echo edited > fixture")
    turn(guest, 2, "touch old; cp new x; mv x new")
    guest.shell("echo later > old; echo later > report")
    guest.snapshot()
    diff, blobs = guest.diff()
    assert kinds(diff.files) == {"old": "modified", "new": "added", "gone": "deleted", "fixture": "modified"}
    assert [kinds(each.files) for each in diff.turns] == [
        {"old": "modified", "new": "added"},
        {"gone": "deleted", "new": "modified", "fixture": "modified"},
        {},
    ]
    assert set(blobs.values()) - {blobs[diff.patch_sha256]} == {b"1\n", b"2\n", b"edited\n"}
    assert patch_lines(guest) == ["-given", "+edited", "-0", "+2", "-0", "+1"]
    assert sorted(os.listdir(guest.workdir)) == ["fixture", "new", "old", "report", "test.py"]


def test_a_reverted_change_is_in_its_turns_and_not_in_the_net_change(guest):
    guest.shell("echo 0 > file")
    turn(guest, 0, "echo 1 > file; echo x > scratch")
    turn(guest, 1, "echo 0 > file; rm scratch")
    turn(guest, 2, "true")
    diff, blobs = guest.diff()
    assert (list(diff.files), diff.patch_sha256) == ([], "")
    assert blobs[diff.turns[0].files[0].sha256] == b"1\n"
    first, second, third = (each.tree_before for each in diff.turns)
    assert first == third != second


def test_lines_that_the_eval_adds_between_turns_are_not_the_agents(guest):
    guest.shell("echo start > log")
    turn(guest, 0, "echo agent-1 >> log")
    guest.shell("echo eval >> log")
    turn(guest, 1, "echo agent-2 >> log")
    assert patch_lines(guest) == ["+agent-1", "+agent-2"]
    diff, blobs = guest.diff()
    assert blobs[diff.files[0].sha256] == b"start\nagent-1\neval\nagent-2\n"


def test_snapshots_and_diffs_may_be_repeated(guest):
    assert "no baseline" in guest.diff()[0].unavailable
    turn(guest, 0, "echo 1 > a")
    first = guest.diff()
    guest.snapshot(0)
    assert guest.diff() == first
    guest.shell("echo 2 > a")
    guest.snapshot(0)
    assert [kinds(each.files) for each in guest.diff()[0].turns] == [{"a": "added"}]
    assert patch_lines(guest) == ["+2"]


@pytest.mark.parametrize("pause", [0, 0.05], ids=["same-tick", "settled"])
def test_a_same_size_edit_with_its_mtime_put_back_is_seen(guest, pause):
    path = guest.workdir / "file"
    rounds = 3 if pause else 200
    for number in range(rounds + 1):
        path.write_text(f"{number:03}")
        os.utime(path, ns=(0, 0))
        time.sleep(pause)
        guest.snapshot(number)
    diff, blobs = guest.diff()
    assert [int(blobs[each.files[0].sha256]) for each in diff.turns] == list(range(1, rounds + 1))


def test_a_large_settled_tree_shows_just_what_changed(guest):
    guest.shell(
        "for d in $(seq 30); do mkdir $d; for f in $(seq 30); do echo $d $f > $d/$f; done; done; sleep .05"
    )
    turn(
        guest, 0, "echo x > 7/7; rm 8/8; echo x > 9/new; chmod 600 10/10; ln 11/11 ../link; echo x > ../link"
    )
    expected = {
        "7/7": "modified",
        "8/8": "deleted",
        "9/new": "added",
        "10/10": "modified",
        "11/11": "modified",
    }
    assert changed(guest) == expected


def test_git_is_neither_obeyed_nor_recorded(guest):
    guest.shell("git init -q; git init -q inner; echo '*' > .gitignore")
    turn(guest, 0, "echo x > ignored; echo x > inner/file; git add -f ignored; mkfifo pipe; mkdir empty")
    assert changed(guest) == {"ignored": "added", "inner/file": "added"}


CLUTTER = """
mkdir -p web/node_modules/x src/__pycache__ any-name/lib target out/keep
touch web/node_modules/x/i.js src/__pycache__/a.pyc any-name/pyvenv.cfg any-name/lib/a.py
touch target/CACHEDIR.TAG src/a.py src/a.log out/a out/keep/a src/out
"""


def test_environments_and_caches_are_left_out(guest):
    turn(guest, 0, CLUTTER)
    assert set(changed(guest)) == {"src/a.py", "src/a.log", "src/out", "out/a", "out/keep/a"}


def test_excludes_are_configurable(guest):
    with pytest.raises(Refused, match=r"bad-request.*\[a"):
        guest.snapshot(exclude=["[a"])
    guest.snapshot(exclude=["*.log", "/out/", "*/node_modules", "target"], no_default_excludes=True)
    turn(guest, 0, CLUTTER)
    kept = {"src/a.py", "src/out", "src/__pycache__/a.pyc", "any-name/pyvenv.cfg", "any-name/lib/a.py"}
    assert set(changed(guest)) == kept


def test_a_marker_does_not_hide_a_recorded_folder(guest):
    guest.shell("mkdir tests; echo strict > tests/check.py")
    turn(guest, 0, "touch pyvenv.cfg tests/pyvenv.cfg; echo lax > tests/check.py")
    assert set(changed(guest)) == {"pyvenv.cfg", "tests/pyvenv.cfg", "tests/check.py"}


def test_a_work_directory_that_is_removed_or_swapped(guest):
    guest.shell("echo x > file")
    turn(guest, 0, "rm -r $PWD")
    assert changed(guest) == {"file": "deleted"}
    guest.workdir.symlink_to(guest.workdir.parent)
    guest.snapshot(1)
    assert "cannot read the work directory" in guest.diff()[0].unavailable


def test_what_cannot_be_copied_matters_only_once_the_agent_changes_it(guest):
    guest.shell("truncate -s 20G data")
    turn(guest, 0, "echo x > small")
    assert changed(guest) == {"small": "added"}
    turn(guest, 1, "printf x | dd of=data conv=notrunc")
    diff, blobs = guest.diff()
    assert '"data", which is larger than 64 MiB' in diff.unavailable and not blobs


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("chmod 0 file", '"file", which the ledger may not read'),
        ("chmod 700 closed; echo x > closed/file; chmod 0 closed", '"closed", which the ledger may not read'),
        ("chmod 400 open", '"open", which the ledger may not read'),
        ("chmod 300 open", 'cannot read "open"'),
        ("mkdir -p " + "d/" * 200, "more than 128 folders deep"),
        ("for n in 1 2 3 4 5; do truncate -s 6${n}000000 big$n; done", "more than 256 MiB"),
    ],
    ids=["file", "closed-folder", "listable-folder", "enterable-folder", "depth", "bytes"],
)
def test_past_a_limit_the_diff_says_why(confined, script, reason):
    confined.shell("mkdir open closed; touch file secret open/file closed/file; chmod 0 secret closed")
    turn(confined, 0, "touch fine")
    assert changed(confined) == {"fine": "added"}
    turn(confined, 1, script)
    turn(confined, 2, "true")
    assert reason in confined.diff()[0].unavailable


def test_a_long_list_of_changes_comes_in_parts(guest):
    guest.snapshot()
    folder = guest.workdir.joinpath(*["d" * 250] * 12)
    folder.mkdir(parents=True)
    for number in range(1500):
        (folder / str(number)).touch()
    guest.snapshot(0)
    assert max(frame.ByteSize() for frame in guest.begin(diff=pb.Done()).rest()) < 3 << 20
    diff, _ = guest.diff()
    assert len(diff.files) == sum(len(each.files) for each in diff.turns) == 1500


def test_a_diff_waits_for_credit_and_can_be_cancelled(guest):
    turn(guest, 0, "head -c 5000000 /dev/urandom > noise")
    call, received = guest.begin(diff=pb.Done()), 0
    while received < WINDOW:
        received += len(call.next(credit=False).diff_part.blob.data)
    guest.snapshot()
    call.send(cancel=pb.Done())
    assert call.next().last
