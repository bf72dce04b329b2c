import hashlib
import os
import random
import stat

import pytest

from proveout_protos import guest_pb2 as pb
from tests.support.guest_process import Refused

FOLDER, SYMLINK = pb.ENTRY_KIND_DIRECTORY, pb.ENTRY_KIND_SYMLINK


def mode(path):
    return stat.S_IMODE(path.lstat().st_mode)


@pytest.mark.parametrize("name", ["a b", "new\nline", "-rf", "日本語", os.fsdecode(b"\xff"), "deep/er/file"])
def test_any_name_round_trips(guest, name):
    guest.write(name, b"\0\xff\r\n")
    assert (guest.workdir / name).read_bytes() == b"\0\xff\r\n"
    assert guest.read(name) == pb.FileContent(data=b"\0\xff\r\n", end=True)
    assert os.fsencode(name) in [entry.path for entry in guest.list(".", recursive=True).entries]


def test_modes_are_kept_and_a_read_only_folder_can_be_filled(confined):
    confined.write("locked", kind=FOLDER, mode=0o555)
    confined.write("locked/tool", b"x", mode=0o777)
    confined.write("locked/plain")
    confined.write("locked/empty", kind=FOLDER)
    names = ["locked", "locked/tool", "locked/plain", "locked/empty"]
    assert [mode(confined.workdir / name) for name in names] == [0o555, 0o777, 0o644, 0o755]


def test_a_large_file_travels_in_pieces_that_may_be_repeated(confined):
    data = random.Random(1).randbytes(5_000_000)
    digest = hashlib.sha256(data).hexdigest()
    confined.write("big", data[:3_000_000], more=True)
    for _ in range(2):
        confined.write("big", data[3_000_000:], offset=3_000_000, mode=0o400, sha256=digest)
    first, second = confined.read("big", 0, 2_500_000), confined.read("big", 2_500_000, 2_500_000)
    assert (first.end, second.end, second.sha256) == (False, True, digest)
    assert first.data + second.data == data
    assert mode(confined.workdir / "big") == 0o400


def test_a_file_with_the_wrong_digest_is_not_kept(guest):
    with pytest.raises(Refused, match="checksum-mismatch"):
        guest.write("file", b"x", sha256="0" * 64)
    assert not (guest.workdir / "file").exists()


@pytest.mark.parametrize(
    "plant",
    [
        "mkdir tests; ln -s ../../outside/check.py tests/check.py",
        "mkdir tests; ln -s ../../outside/missing tests/check.py",
        "mkdir tests; ln ../outside/check.py tests/check.py",
        "mkdir tests; touch tests/check.py; chmod 0 tests/check.py",
        "mkdir tests; touch tests/check.py; chmod 0 tests; chmod 500 .",
        "mkdir tests; mkfifo tests/check.py",
        "ln -s ../outside tests",
        "ln -s tests tests",
        "cd ..; rmdir work; mkdir outside/tests; ln -s outside work",
    ],
)
def test_what_was_planted_is_replaced_and_not_followed(confined, tmp_path, plant):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "check.py").write_text("untouched")
    assert confined.shell(plant).exit.code == 0
    confined.write("tests/check.py", b"hidden")
    assert confined.shell("chmod 700 . tests; cat tests/check.py").stdout == b"hidden"
    assert {path.name: path.read_text() for path in outside.rglob("*") if path.is_file()} == {
        "check.py": "untouched"
    }


def test_a_later_piece_does_not_follow_a_symlink_planted_meanwhile(guest):
    guest.write("victim", b"untouched")
    guest.write("big", b"ab", more=True)
    guest.shell("ln -sf victim big")
    with pytest.raises(Refused):
        guest.write("big", b"cd", offset=2)
    assert guest.read("victim").data == b"untouched"


def test_symlinked_folders_outside_the_work_directory_are_followed(guest, tmp_path):
    (tmp_path / "usr-lib").mkdir(mode=0o700)
    (tmp_path / "lib").symlink_to("usr-lib")
    guest.write(tmp_path / "lib", kind=FOLDER, mode=0o755)
    guest.write("../lib/file", b"x")
    assert (tmp_path / "usr-lib" / "file").read_bytes() == b"x"
    assert mode(tmp_path / "usr-lib") == 0o700


def test_folders_and_symlinks_replace_files(guest):
    guest.write("a")
    guest.write("b")
    guest.write("a", kind=FOLDER)
    guest.write("b", b"a", kind=SYMLINK)
    assert (guest.workdir / "a").is_dir() and os.readlink(guest.workdir / "b") == "a"


def test_failures_have_codes_and_name_the_path(confined):
    confined.shell("mkdir folder; touch file secret; chmod 0 secret; mkfifo pipe")
    for act, path, code in [
        (confined.read, "missing", "file-not-found"),
        (confined.read, "folder", "is-a-directory"),
        (confined.read, "file/x", "not-a-directory"),
        (confined.read, "secret", "permission-denied"),
        (confined.read, "pipe", "io-error"),
        (confined.read, "/dev/zero", "io-error"),
        (confined.read, "nul\0", "bad-request"),
        (confined.write, "nul\0", "bad-request"),
        (confined.write, "folder", "is-a-directory"),
        (confined.write, "file/x", "not-a-directory"),
        (confined.write, "/usr/on-a-read-only-mount", "permission-denied"),
    ]:
        with pytest.raises(Refused, match=f"^{code}: .*{path}"):
            act(path)
    with pytest.raises(Refused, match="at most 4 MiB"):
        confined.read("file", length=5 << 20)


def test_a_full_disk_is_named(launch, bubblewrap, tmp_path):
    guest = launch(wrapper=[*bubblewrap, "--size", "65536", "--tmpfs", tmp_path / "work"])
    guest.start()
    with pytest.raises(Refused, match="disk-full"):
        guest.write("big", bytes(100_000))


def test_a_listing_follows_only_the_path_itself(guest):
    guest.shell("mkdir -p d/sub; printf abc > d/sub/f; ln -s sub d/link; mkfifo d/pipe; ln -s d top")
    entries = guest.list("top", recursive=True).entries
    assert [(entry.path, entry.kind, entry.data, entry.size) for entry in entries] == [
        (b"", FOLDER, b"", 0),
        (b"link", SYMLINK, b"sub", 0),
        (b"pipe", pb.ENTRY_KIND_UNSPECIFIED, b"", 0),
        (b"sub", FOLDER, b"", 0),
        (b"sub/f", pb.ENTRY_KIND_FILE, b"", 3),
    ]
    assert len(guest.list("top").entries) == 1
    assert not guest.list("missing").entries and not guest.list("d/sub/f/below").entries


def test_a_long_listing_comes_in_pages(guest):
    folder = guest.workdir.joinpath(*["d" * 250] * 10)
    folder.mkdir(parents=True)
    for number in range(1000):
        (folder / str(number)).touch()
    first = guest.list("", recursive=True)
    second = guest.list("", recursive=True, skip=len(first.entries))
    assert (first.more, second.more) == (True, False)
    paths = [entry.path for entry in [*first.entries, *second.entries]]
    assert len(paths) == len(set(paths)) == 1011
