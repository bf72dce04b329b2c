"""Times a command, watches its memory, and installs a peer to compare it with."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

CHECKOUT = Path(__file__).resolve().parent.parent

_SAMPLE_INTERVAL = 0.1


class Measured(NamedTuple):
    seconds: float
    # Resident, summed over the command's processes, at the highest sample.
    peak_mib: float
    stdout: str


def measure(
    command: Sequence[str | Path], cwd: Path, environ: Mapping[str, str] | None = None, *, weigh: bool = False
) -> Measured:
    """Memory is sampled only with `weigh`: among hundreds of processes, that takes much of a core."""
    # An installed package has its bytecode, so a checkout must be allowed to keep its own.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env |= environ or {}
    peak, ended = 0, threading.Event()

    def watch(root: psutil.Process) -> None:
        nonlocal peak
        while not ended.wait(_SAMPLE_INTERVAL):
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in (root, *root.children(recursive=True))))

    output = cwd / "stdout.txt"
    with output.open("w") as stdout:
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=cwd, env=env, stdout=stdout)
        if weigh:
            threading.Thread(target=watch, args=(psutil.Process(process.pid),), daemon=True).start()
        code = process.wait()
        seconds = time.perf_counter() - began
    ended.set()
    if code:
        sys.exit(f"{command} exited with {code}:\n{output.read_text()[-2000:]}")
    return Measured(seconds, peak / 2**20, output.read_text())


@functools.cache
def peer_python(requirement: str, *extras: str) -> Path:
    """The Python of an environment that holds the peer and nothing of ours."""
    environment = CHECKOUT / ".cache" / "peers" / requirement.replace("==", "-")
    python = environment / "bin" / "python"
    uv = shutil.which("uv") or CHECKOUT / ".tools" / "bin" / "uv"
    subprocess.run(
        [uv, "venv", "-q", "--allow-existing", "--python", sys.executable, environment], check=True
    )
    subprocess.run(
        [uv, "pip", "install", "-q", "--compile-bytecode", "--python", python, requirement, *extras],
        check=True,
    )
    return python
