"""The ledger, through the real guest, beside git on the same tree."""

import argparse
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from proveout_core import GUEST_BINARY
from proveout_protos import guest_pb2

FILE_BYTES = 2000
FILES_PER_FOLDER = 50
EDITS = 10


class Guest:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self._stdin, self._stdout, self._calls = process.stdin, process.stdout, 0

    def call(self, request: guest_pb2.HostFrame) -> list[guest_pb2.GuestFrame]:
        self._calls += 1
        request.id = self._calls
        self._stdin.write(request.ByteSize().to_bytes(4) + request.SerializeToString())
        self._stdin.flush()
        frames: list[guest_pb2.GuestFrame] = []
        while not (frames and frames[-1].last):
            length = int.from_bytes(self._stdout.read(4))
            assert length, "the guest has exited"
            frames.append(guest_pb2.GuestFrame.FromString(self._stdout.read(length)))
        assert not frames[-1].HasField("error"), frames[-1].error
        return frames

    def start(self, workdir: Path) -> None:
        self.call(guest_pb2.HostFrame(start=guest_pb2.Start(workdir=str(workdir))))

    def snapshot(self, turn: int | None = None) -> None:
        self.call(guest_pb2.HostFrame(snapshot=guest_pb2.Snapshot(turn=turn)))

    def changed_files(self, turn: int) -> int:
        self.snapshot(turn)
        frames = self.call(guest_pb2.HostFrame(diff=guest_pb2.Done()))
        return sum(len(frame.diff_part.diff.files) for frame in frames)


def launch() -> subprocess.Popen[bytes]:
    return subprocess.Popen([GUEST_BINARY, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def git(root: Path, *arguments: str) -> bytes:
    settings = ["-c", "user.name=bench", "-c", "user.email=bench@example.com"]
    # A collection in the background would slow both sides down.
    settings += ["-c", "gc.auto=0", "-c", "maintenance.auto=false"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", *settings, *arguments]
    return subprocess.run(command, cwd=root, env=env, capture_output=True, check=True).stdout


def first_commit(root: Path) -> None:
    git(root, "init", "-q")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "baseline")


def git_changed_files(root: Path) -> int:
    git(root, "add", "-A")
    return git(root, "diff", "--cached", "--binary").count(b"diff --git")


def make_tree(root: Path, count: int, rng: random.Random) -> list[Path]:
    paths = []
    for number in range(count):
        folder = number // FILES_PER_FOLDER
        path = root / f"package{folder // 20}" / f"module{folder % 20}" / f"file{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(rng.randbytes(20).hex()[:39] + "\n" for _ in range(FILE_BYTES // 40)))
        paths.append(path)
    os.sync()
    # Git reads a file again for as long as it is no older than the index, counted in seconds.
    time.sleep(1.1)
    return paths


def timed(work: Callable[[], object], expected: object = None) -> float:
    began = time.perf_counter()
    result = work()
    elapsed = time.perf_counter() - began
    assert result == expected, result
    return elapsed


def report(name: str, ours: float, theirs: float, target: int) -> None:
    print(f"{name:<28}{ours * 1000:>10.1f}{theirs * 1000:>10.1f}{theirs / ours:>8.1f}x{target:>7}x")


def compare(root: Path, files: int, rounds: int) -> None:
    rng = random.Random(0)
    edited = rng.sample(make_tree(root, files, rng), EDITS)
    with launch() as process:
        guest = Guest(process)
        guest.start(root)
        report("baseline", timed(guest.snapshot), timed(lambda: first_commit(root)), 5)
        os.sync()
        ours, theirs = [], []
        for turn in range(rounds):
            for path in edited:
                with path.open("a") as file:
                    file.write(f"edit {turn}\n")
            ours.append(timed(partial(guest.changed_files, turn), EDITS))
            theirs.append(timed(partial(git_changed_files, root), EDITS))
        report(f"snapshot and diff, {EDITS} edits", statistics.median(ours), statistics.median(theirs), 2)


def fixed_costs(root: Path) -> None:
    starts, baselines = [], []
    for _ in range(50):
        began = time.perf_counter()
        with launch() as process:
            guest = Guest(process)
            guest.start(root)
            starts.append(time.perf_counter() - began)
            baselines.append(timed(guest.snapshot))
    print(f"guest from launch to ready: {statistics.median(starts) * 1e6:.0f} µs")
    print(f"baseline of an empty folder, with the round trip: {statistics.median(baselines) * 1e6:.0f} µs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    title = f"{options.files:,} files, {options.files * FILE_BYTES / 1e6:.0f} MB"
    print(f"{title:<28}{'ledger ms':>10}{'git ms':>10}{'ratio':>9}{'target':>8}")
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder, "tree"), options.files, options.rounds)
        fixed_costs(Path(folder, "empty"))


if __name__ == "__main__":
    main()
