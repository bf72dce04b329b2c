import pytest

from tests.support.guest_process import Refused


def test_a_tree_is_removed_with_the_parents_that_it_leaves_empty(confined):
    confined.write("top/kept")
    confined.write("top/middle/tree/deep/file")
    for _ in range(2):
        confined.write("top/middle/tree", remove=True)
    assert [path.name for path in confined.workdir.rglob("*")] == ["top", "kept"]


def test_removal_follows_no_symlink(guest):
    guest.write("real/file")
    (guest.workdir / "link").symlink_to("real")
    guest.write("link/file", remove=True)
    guest.write("link", remove=True)
    assert [path.name for path in guest.workdir.rglob("*")] == ["real", "file"]


def test_only_what_lies_below_the_work_directory_is_removed(guest):
    (beside := guest.workdir.parent / "beside").touch()
    for path in (".", "../beside", str(beside)):
        with pytest.raises(Refused, match="permission-denied"):
            guest.write(path, remove=True)
    assert beside.exists() and guest.workdir.exists()
