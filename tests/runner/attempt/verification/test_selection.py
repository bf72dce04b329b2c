"""Which changes reach a verifier, and which records are refused."""

import asyncio
import stat

import pytest

from proveout_common.rpc.faults import Fault
from proveout_protos.model_pb2 import CHANGE_KIND_ADDED, Diff, FileChange
from proveout_protos.worker_pb2 import FillVerifier
from proveout_runner.attempt.changes import apply_changes, select


@pytest.mark.parametrize(
    ("target", "is_taken"),
    [
        ("b", True),
        ("../../src/b", True),
        ("/work/src/b", True),
        ("../../tests/expected", False),
        ("../../../work2/src/b", False),
        ("/etc/passwd", False),
        ("other_link/../b", False),
        ("../golden/a", False),
        ("..", False),
    ],
)
def test_a_symlink_is_taken_only_if_it_stays_within_the_paths(target, is_taken):
    link = FileChange(path="src/lib/a", mode=stat.S_IFLNK | 0o777, sha256="x")
    wanted = FillVerifier(paths=["src"], exclude=["src/golden"])
    chosen = select(Diff(files=[link]), {"x": target.encode()}, wanted, "/work")
    assert (chosen.taken, chosen.stray_links) == (([link], []) if is_taken else ([], [link]))


@pytest.mark.parametrize(
    ("path", "left_out"),
    [
        ("src", "src/run.log"),
        (".", ".venv"),
        ("build/app", "build"),
        ("src/**/*.py", "src/generated"),
        ("*.py", "generated"),
        (".git", ".git"),
    ],
)
def test_what_the_ledger_left_out_of_the_paths_is_refused(path, left_out):
    with pytest.raises(Fault, match=f"cannot get {left_out},"):
        select(Diff(left_out=[left_out]), {}, FillVerifier(paths=[path]), "/work")


def test_caches_and_what_lies_elsewhere_do_not_matter():
    file = FileChange(path="src/a.py")
    diff = Diff(files=[file], left_out=[".git", ".venv", "src/__pycache__"])
    assert select(diff, {}, FillVerifier(paths=["src", "lib/**/*.py"]), "/work").taken == [file]


def test_a_full_list_of_what_was_left_out_is_refused():
    diff = Diff(left_out=[f"logs/{number:0995}" for number in range(262)])
    with pytest.raises(Fault, match="more paths than it can list"):
        select(diff, {}, FillVerifier(paths=["src"]), "/work")


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"path": "src/../tests/a"}, "unsafe-change"),
        ({"path": "/etc/a"}, "unsafe-change"),
        ({"path": "src/a", "raw_path": b"tests/a"}, "unsafe-change"),
        ({"path": "src/a"}, "content-missing"),
    ],
)
def test_an_unsound_record_is_refused_before_any_sandbox_is_touched(fields, code):
    with pytest.raises(Fault) as raised:
        asyncio.run(apply_changes(None, [FileChange(change=CHANGE_KIND_ADDED, sha256="x", **fields)], {}))
    assert raised.value.code == code
