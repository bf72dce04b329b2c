"""The ledger's patches, judged by git itself."""

import hashlib
import os
import random
import shutil
import stat
import subprocess

import pytest

from proveout_protos.model_pb2 import CHANGE_KIND_DELETED

NAMES = ["a", "b", "c.txt", "with space", "end ", 'q"uote', "back\\slash", "tab\t", "new\nline", "-x", "é日"]
NAMES += [os.fsdecode(b"\xff\xfe"), "a b", "dev", "null", "x\r", "\x1b[0m"]
LINES = [
    b"one",
    b"two",
    b"three",
    b"",
    b"  indented",
    b"-- dashes",
    b"++ plus",
    b"@@ -1 +1 @@",
    b"\\ No",
    b"\xe9",
]
PNG = bytes.fromhex("89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489")


def git(folder, *arguments, **options):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_CEILING_DIRECTORIES": folder.parent}
    ran = subprocess.run(["git", *arguments], cwd=folder, env=env, capture_output=True, **options)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def state(root):
    """Every file and symlink, with what git keeps of it."""
    found = {}
    for path in root.rglob("*"):
        name = os.fsencode(path.relative_to(root))
        if path.is_symlink():
            found[name] = ("symlink", os.fsencode(os.readlink(path)))
        elif path.is_file():
            found[name] = (bool(path.stat().st_mode & 0o100), path.read_bytes())
    return found


def random_content(rng):
    if rng.random() < 0.1:
        return b""
    if rng.random() < 0.25:
        return b"\0" + rng.randbytes(rng.choice([1, 25, 51, 52, 3000]))
    newline = rng.choice([b"\n", b"\n", b"\r\n"])
    return newline.join(rng.choices(LINES, k=rng.randint(1, 60))) + rng.choice([newline, b""])


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def put_something(rng, root):
    """Whatever is in the way goes, so files, folders and symlinks take each other's place."""
    path = root
    for name in rng.choices(rng.choice([NAMES, NAMES[:3]]), k=rng.randint(1, 3)):
        if path.is_symlink() or not path.is_dir():
            remove(path)
            path.mkdir()
        path /= name
    remove(path)
    if rng.random() < 0.2:
        # Only earlier names, so there is no loop: git cannot apply even its own patch over one.
        path.symlink_to(rng.choice([*NAMES[: NAMES.index(path.name)], "/nowhere", "no\nwhere"]))
    else:
        path.write_bytes(random_content(rng))
        path.chmod(rng.choice([0o644, 0o644, 0o755]))


def edit_something(rng, root):
    paths = sorted(root.rglob("*"))
    action = rng.choice(["put", "put", "lines", "lines", "lines", "mode", "remove", "move"])
    if action == "put" or not paths:
        return put_something(rng, root)
    path = rng.choice(paths)
    if action == "remove":
        remove(path)
    elif action == "move":
        path.rename(root / f"moved{rng.getrandbits(32)}")
    elif path.is_symlink() or path.is_dir():
        pass
    elif action == "mode":
        path.chmod(path.stat().st_mode ^ 0o111)
    else:
        lines = path.read_bytes().split(b"\n")
        for _ in range(rng.randint(1, 4)):
            start = rng.randint(0, len(lines))
            lines[start : start + rng.randint(0, 2)] = rng.choices(LINES, k=rng.randint(0, 2))
        path.write_bytes(b"\n".join(lines))
    return None


def replay(files, changes, blobs):
    files = dict(files)
    for change in changes:
        name = change.raw_path or change.path.encode()
        if change.change == CHANGE_KIND_DELETED:
            del files[name]
        else:
            kind = "symlink" if stat.S_ISLNK(change.mode) else bool(change.mode & 0o100)
            assert files.get(name) != (kind, blobs[change.sha256])
            files[name] = (kind, blobs[change.sha256])
    return files


@pytest.mark.parametrize("seed", range(int(os.environ.get("LEDGER_SEEDS", "60"))))
def test_the_patch_and_each_turn_rebuild_the_tree(guest, tmp_path, seed):
    rng, root, copy = random.Random(seed), guest.workdir, tmp_path / "copy"
    for _ in range(rng.randint(0, 30)):
        put_something(rng, root)
    shutil.copytree(root, copy, symlinks=True)
    states = [state(root)]
    for turn in range(rng.randint(1, 3)):
        guest.snapshot()
        for _ in range(rng.randint(1, 25)):
            edit_something(rng, root)
        guest.snapshot(turn)
        states.append(state(root))

    diff, blobs = guest.diff()
    assert not diff.unavailable
    assert all(hashlib.sha256(data).hexdigest() == digest for digest, data in blobs.items())
    assert [replay(states[turn.turn], turn.files, blobs) for turn in diff.turns] == states[1:]
    assert replay(states[0], diff.files, blobs) == states[-1]
    if diff.patch_sha256:
        git(copy, "apply", "--whitespace=nowarn", input=blobs[diff.patch_sha256])
    assert state(copy) == states[-1]


def test_the_patch_is_the_one_that_git_writes(guest):
    numbers = "".join(f"{number}\n" for number in range(40))
    guest.write("numbers", numbers.encode())
    guest.shell(
        r"printf '1\r\n2' > crlf; echo x > tool; echo x > gone; echo x > type; ln -s a link; : > empty"
    )
    git(guest.workdir, "init", "-q")
    git(guest.workdir, "add", "-A")
    before = git(guest.workdir, "write-tree").strip()
    guest.snapshot()
    guest.shell(
        r"printf '1\r\n3' > crlf; chmod +x tool; rm gone empty; ln -sf b type; ln -sf b link; : > 'n w'"
    )
    guest.shell("sed -i -e 2d -e 9s/$/0/ -e 17d -e '$a41' numbers; echo x > 'é \"q\"'; echo x > 'a b'")
    guest.snapshot(0)
    diff, blobs = guest.diff()
    git(guest.workdir, "add", "-A")
    expected = git(guest.workdir, "diff", "--cached", "--full-index", "--no-renames", before)
    assert blobs[diff.patch_sha256] == expected


def test_an_image_a_mode_a_symlink_and_crlf_apply_in_both_directions(guest, tmp_path):
    guest.write("logo.png", PNG)
    guest.write("run.sh", b"echo\n")
    guest.write("notes.txt", b"one\r\ntwo")
    copy = shutil.copytree(guest.workdir, tmp_path / "copy")
    before = state(copy)
    guest.snapshot()
    guest.write("logo.png", PNG + random.Random(0).randbytes(700_000))
    guest.shell(r"chmod +x run.sh; ln -s run.sh start; printf '\r\nthree' >> notes.txt")
    guest.snapshot(0)
    diff, blobs = guest.diff()
    git(copy, "apply", input=blobs[diff.patch_sha256])
    assert state(copy) == state(guest.workdir)
    git(copy, "apply", "--reverse", input=blobs[diff.patch_sha256])
    assert state(copy) == before
