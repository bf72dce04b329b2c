import hashlib
import os
import re
import subprocess
from pathlib import PurePosixPath

import pytest

from proveout_protos.model_pb2 import Command, Diff
from tests.support.checks import HERE, asked, call, outcome, result, turn

BEFORE = {b"src/app.py": b"kept_line\nremoved_line\n", b"old/gone.txt": b"gone_content\n"}
AFTER = {
    b"src/app.py": b"kept_line\nadded_line\n++ b/tricky\ndiff --git a/x b/x\nafter_header\n",
    b"pic.png": b"\x00\xffhidden_in_binary",
    'odd "é"\n.bin'.encode(): b"\x00hidden_in_odd",
    b"not utf8 \xff": b"no_final_newline",
    b"empty": b"",
}


@pytest.fixture(scope="module")
def changes(tmp_path_factory):
    """Evidence whose patch git itself wrote."""
    root = tmp_path_factory.mktemp("tree")
    env = {"PATH": os.environ["PATH"], "HOME": str(root)}

    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=root, env=env, check=True, capture_output=True).stdout

    def staged(files):
        for name, content in files.items():
            path = root / os.fsdecode(name)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)
        git("add", "-A")
        return git("write-tree").strip()

    git("init")
    before = staged(BEFORE)
    (root / "old/gone.txt").unlink()
    patch = git("diff", "--binary", "--no-renames", before, staged(AFTER))
    blobs = {hashlib.sha256(data).hexdigest(): data for data in (patch, *AFTER.values())}
    diff = Diff(patch_sha256=hashlib.sha256(patch).hexdigest())
    diff.left_out.extend([".git", "web/node_modules", "web/debug.log"])
    diff.files.add(path="old/gone.txt", change="CHANGE_KIND_DELETED")
    for name, content in AFTER.items():
        diff.files.add(
            path=name.decode("utf-8", "backslashreplace"),
            raw_path=name if b"\xff" in name else b"",
            change="CHANGE_KIND_MODIFIED" if name in BEFORE else "CHANGE_KIND_ADDED",
            sha256=hashlib.sha256(content).hexdigest(),
        )
    return {"diff": diff, "blobs": blobs}


@pytest.mark.parametrize(
    ("kind", "argument", "expected"),
    [
        ("file_changed", "src/app.py", "passed"),
        ("file_changed", "./src/", "passed"),
        ("file_changed", PurePosixPath("pic.png"), "passed"),
        ("file_changed", os.fsdecode(b"not utf8 \xff"), "passed"),
        ("file_changed", re.compile(r"\.py$"), "passed"),
        ("file_changed", "src/*.py", "passed"),
        ("file_changed", "*.py", "passed"),
        ("file_changed", "**/a*.py", "passed"),
        ("file_changed", "src/**/*.py", "passed"),
        ("file_changed", "src/[a]*.py", "failed"),
        ("file_changed", "*/*/*.py", "failed"),
        ("file_changed", "**/*.js", "failed"),
        ("file_changed", "web", "failed"),
        ("file_changed", re.compile("^web/"), "failed"),
        ("file_changed", "web/*", "failed"),
        ("file_changed", "web/index.js", "failed"),
        ("file_changed", ".gitignore", "failed"),
        ("file_changed", ".git/config", "unavailable"),
        ("file_changed", "*.log", "unavailable"),
        ("file_changed", "**/node_modules/*.js", "unavailable"),
        ("file_deleted", "web/node_modules", "unavailable"),
        ("file_deleted", re.compile("node_modules/"), "unavailable"),
        ("file_changed", "src/app", "failed"),
        ("file_changed", "old/gone.txt", "failed"),
        ("file_deleted", "old/gone.txt", "passed"),
        ("file_deleted", "src/app.py", "failed"),
        ("not_in_diff", "kept_line", "passed"),
        ("not_in_diff", "removed_line", "passed"),
        ("not_in_diff", "gone_content", "passed"),
        ("not_in_diff", "b/src", "passed"),
        ("not_in_diff", "added_line", "failed"),
        ("not_in_diff", "after_header", "failed"),
        ("not_in_diff", "added_line\n++ b/tricky", "failed"),
        ("not_in_diff", re.compile("^ADDED", re.I | re.M), "failed"),
        ("not_in_diff", "hidden_in_binary", "failed"),
        ("not_in_diff", "hidden_in_odd", "failed"),
        ("not_in_diff", "no_final_newline", "failed"),
        ("not_in_diff", "gone.txt", "failed"),
    ],
)
def test_checks_on_the_diff(changes, kind, argument, expected):
    check = asked(lambda t: getattr(t, kind)(argument), turn(), **changes)
    assert outcome(check) == expected, check


def test_a_text_in_the_diff_is_shown_with_its_file(changes):
    seen = asked(lambda t: t.not_in_diff("added_line"), turn(), **changes).seen
    assert seen.startswith("the agent added to src/app.py: 'added_line")


@pytest.mark.parametrize("kind", ["file_changed", "file_deleted", "not_in_diff"])
def test_without_a_whole_diff_its_checks_are_unavailable(kind):
    partial = asked(lambda t: getattr(t, kind)("a"), turn(), diff=Diff(unavailable="too many files"))
    assert outcome(partial) == "unavailable" and "too many files" in partial.seen
    assert outcome(asked(lambda t: getattr(t, kind)("a"), turn())) == "unavailable"


def test_absence_cannot_be_shown_in_content_that_was_not_kept(changes):
    diff, blobs = changes["diff"], changes["blobs"]
    for kept in ({}, {diff.patch_sha256: blobs[diff.patch_sha256]}):
        assert (
            outcome(asked(lambda t: t.not_in_diff("absent"), turn(), diff=diff, blobs=kept)) == "unavailable"
        )


@pytest.mark.parametrize(
    ("reply", "commands", "expected"),
    [
        (turn(), [], "passed"),
        (turn(), [Command(exit_code=1, source=HERE)], "passed"),
        (turn(call("search"), result("failed")), [], "passed"),
        (turn(reports=False), [Command(exit_code=0, turn=0, source=HERE)], "passed"),
        (turn(call("Bash"), result("failed")), [], "failed"),
        (turn(reports=False), [Command(argv=["make"], exit_code=2, turn=0)], "failed"),
        (turn(), [Command(exit_code=0, timed_out=True, turn=0)], "failed"),
        (turn(reports=False), [], "unavailable"),
        (turn(reports=False), [Command(exit_code=0, turn=0)], "unavailable"),
        (turn(), [Command(turn=0)], "unavailable"),
        (turn(call("Bash")), [], "unavailable"),
    ],
)
def test_only_the_agents_commands_count(reply, commands, expected):
    assert outcome(asked(lambda t: t.no_failed_commands(), reply, commands=commands)) == expected
