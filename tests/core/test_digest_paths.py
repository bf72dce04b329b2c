import hashlib
import os
import shutil

import pytest

from proveout_core import digest_paths


def digest(path):
    (only,) = digest_paths([str(path)])
    return only


@pytest.fixture
def tree(tmp_path):
    root = tmp_path / "tree"
    (root / "sub").mkdir(parents=True)
    (root / "a.txt").write_text("alpha")
    (root / "sub/b.txt").write_text("beta")
    (root / "link").symlink_to("a.txt")
    return root


def test_a_plain_file_has_the_sha256_of_its_content(tree):
    assert digest(tree / "a.txt") == hashlib.sha256(b"alpha").hexdigest()


def test_a_path_that_is_a_symlink_is_followed(tree):
    (tree.parent / "alias").symlink_to(tree)
    assert digest(tree / "link") == digest(tree / "a.txt")
    assert digest(tree.parent / "alias") == digest(tree)


def test_what_is_absent_is_missing(tree):
    (tree / "dangling").symlink_to("nowhere")
    (tree / "loop").symlink_to("loop")
    names = ["absent", "a.txt/under-a-file", "dangling", "loop"]
    assert digest_paths([str(tree / name) for name in names]) == ["missing"] * 4


def test_an_empty_file_an_empty_folder_and_an_empty_executable_differ(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "executable").touch(0o755)
    (tmp_path / "folder").mkdir()
    assert len({"missing", *digest_paths(list(tmp_path.iterdir()))}) == 4


CHANGES = {
    "content": lambda root: (root / "sub/b.txt").write_text("bet4"),
    "name": lambda root: (root / "sub/b.txt").rename(root / "sub/c.txt"),
    "place": lambda root: (root / "sub/b.txt").rename(root / "b.txt"),
    "executable": lambda root: (root / "a.txt").chmod(0o755),
    "empty folder": lambda root: (root / "new").mkdir(),
    "hidden file": lambda root: (root / ".hidden").touch(),
    "name that is not UTF-8": lambda root: (root / os.fsdecode(b"\xff")).touch(),
    "symlink's target": lambda root: ((root / "link").unlink(), (root / "link").symlink_to("./a.txt")),
    "symlink to file": lambda root: ((root / "link").unlink(), (root / "link").write_text("a.txt")),
    "symlink to the parent": lambda root: (root / "up").symlink_to(".."),
    "pipe": lambda root: os.mkfifo(root / "pipe"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_a_tree_changes_its_digest(tree, change):
    before = digest(tree)
    CHANGES[change](tree)
    assert digest(tree) != before


def test_location_times_and_caches_change_nothing(tree):
    moved = shutil.copytree(tree, tree.parent / ".git", symlinks=True)
    os.utime(moved / "a.txt", (0, 0))
    (moved / "a.txt").chmod(0o600)
    for cache in ("__pycache__", "sub/.git", ".proveout"):
        (moved / cache).mkdir()
        (moved / cache / "file").write_text("noise")
    assert digest(moved) == digest(tree)


def test_a_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert len(digest(tmp_path / "pipe")) == 64
