"""proveout and Inspect AI, with default settings, against a loopback endpoint that has a vendor's limits.

Each figure is the whole command's time, start-up included, over the least that the limits allow. It exits
with 1 if proveout misses its target, or any of its attempts does not pass.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from contenders import INSPECT
from measuring import measure, peer_python

TARGET = 1.25
_WORK = Path(__file__).parent / "work"
_NAMES = {"chat": "`chat()`", "function": "Function agent", "inspect": "Inspect AI"}


@dataclass(frozen=True)
class Shape:
    """An endpoint, and the work that it is given."""

    title: str
    count: int
    # That a request takes.
    seconds: float
    # The arguments of proveout.testing.Limits. A bucket starts full.
    limits: dict[str, Any]
    least: float
    contenders: tuple[str, ...] = ("chat", "function")
    steps: int = 1
    is_judged: bool = False
    is_mixed: bool = False
    # This many seconds after the first request, these limits hold instead.
    then: tuple[int, dict[str, Any]] | None = None


def _each_second(requests: int, **more: Any) -> dict[str, Any]:
    return {"requests": requests, "per": 1, **more}


_ALL = tuple(_NAMES)
SHAPES = {
    "fast": Shape(
        "800 evals; 3 s a request, 40 a second allowed", 800, 3, _each_second(40), 760 / 40 + 3, _ALL
    ),
    "slow": Shape("80 evals; 2 requests a second allowed", 80, 0.1, _each_second(2), 78 / 2 + 0.1, _ALL),
    "silent": Shape(
        "The first, with no limit headers and no Retry-After", 800, 3, _each_second(40, headers=False), 22
    ),
    "window": Shape(
        "1,200 evals; 1 s a request, 300 allowed in each 10 s",
        1200,
        1,
        {"requests": 300, "per": 10, "window": True},
        30 + 1,
    ),
    "tokens": Shape(
        "1,000 evals of 125 or 525 tokens; 6,000 tokens a second allowed",
        1000,
        0.5,
        {"tokens": 360_000, "burst": 2},
        # Tokens are charged once an answer is made, so its time overlaps the wait for them.
        (1000 * 225 - 12_000) / 6000,
        is_mixed=True,
    ),
    "halved": Shape(
        "1,000 evals; 1 s a request, 40 a second and then 20",
        1000,
        1,
        _each_second(40),
        15 + (1000 - 40 - 15 * 40) / 20 + 1,
        then=(15, _each_second(20)),
    ),
    "queue": Shape(
        "1,000 evals of 0.5 or 2.5 s; 32 at once, the rest queued",
        1000,
        0.5,
        {"slots": 32},
        1000 / 32,
        is_mixed=True,
    ),
    "steps": Shape(
        "300 evals of ten requests; 0.5 s each, 60 a second allowed",
        300,
        0.5,
        _each_second(60),
        2940 / 60 + 0.5,
        ("function",),
        steps=10,
    ),
    "judge": Shape(
        "600 evals and a judge on the same key; 1 s a request, 40 a second allowed",
        600,
        1,
        _each_second(40),
        1160 / 40 + 1,
        is_judged=True,
    ),
}


class Outcome(NamedTuple):
    seconds: float
    not_passed: int
    refused: int


@contextlib.contextmanager
def endpoint(shape: Shape) -> Iterator[tuple[str, list[int]]]:
    """The scripted model in a process of its own: its URL, and the status of each answer so far."""
    command = [sys.executable, "-m", "proveout.testing", _WORK / "paced" / "script.py"]
    environ = {"BENCH_SECONDS": str(shape.seconds), "BENCH_MIXED": "1" * shape.is_mixed}
    statuses: list[int] = []
    with subprocess.Popen(
        [*command, "--limits", json.dumps(shape.limits)], env=environ, stdout=subprocess.PIPE, text=True
    ) as server:
        url = server.stdout.readline().strip()

        has_begun, has_ended = threading.Event(), threading.Event()

        def follow() -> None:
            for line in server.stdout:
                statuses.append(json.loads(line)["status"])
                has_begun.set()

        def change() -> None:
            if shape.then and has_begun.wait() and not has_ended.wait(shape.then[0]):
                request = urllib.request.Request(
                    f"{url}/limits", json.dumps(shape.then[1]).encode(), method="PUT"
                )
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

        threading.Thread(target=change, daemon=True).start()
        follower = threading.Thread(target=follow)
        follower.start()
        try:
            yield url, statuses
        finally:
            has_ended.set()
            server.terminate()
            follower.join()


def run(shape: Shape, contender: str) -> Outcome:
    """A first run, in a new project and home, and with none of the caller's keys."""
    if contender == "inspect":
        command = [peer_python(INSPECT, "openai"), _WORK / "paced_with_inspect.py", str(shape.count)]
    else:
        tag = "judged" if shape.is_judged else "plain"
        program = Path(sys.executable).with_name("proveout")
        command = ["sh", "-c", '"$@" || test $? = 1', "-", program, "run", contender, "--json", "--tag", tag]
    with tempfile.TemporaryDirectory() as name, endpoint(shape) as (url, statuses):
        folder = Path(name) / "project"
        for part in ("evals/ask.py", f"experiments/{contender}.py")[: 1 + (contender != "inspect")]:
            (folder / part).parent.mkdir(parents=True)
            shutil.copy(_WORK / "paced" / part, folder / part)
        environ = {
            "PATH": os.environ["PATH"],
            "HOME": name,
            "OPENAI_BASE_URL": url,
            "OPENAI_API_KEY": "unused",
        }
        environ |= {"BENCH_COUNT": shape.count, "BENCH_STEPS": shape.steps}
        measured = measure(
            ["env", "-i", *(f"{key}={value}" for key, value in environ.items()), *command], folder
        )
    last = json.loads(measured.stdout.splitlines()[-1])
    passed = last if contender == "inspect" else last["counts"]["passed"]
    return Outcome(measured.seconds, shape.count - passed, statuses.count(429))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=list(SHAPES), help="the rows to run")
    parser.add_argument("--skip", nargs="+", choices=_NAMES, default=[], help="columns to leave out")
    args = parser.parse_args()
    print(f"| Endpoint | Least possible | {' | '.join(_NAMES.values())} |\n|---|---|---|---|---|")
    has_missed = False
    for shape in (SHAPES[name] for name in args.only):
        cells = dict.fromkeys(_NAMES, "")
        for contender in (one for one in shape.contenders if one not in args.skip):
            outcome = run(shape, contender)
            ratio = outcome.seconds / shape.least
            is_miss = contender != "inspect" and (ratio > TARGET or outcome.not_passed > 0)
            has_missed |= is_miss
            counts = f"{outcome.not_passed} errored, {outcome.refused} requests refused"
            cells[contender] = (
                f"{ratio:.2f}× ({outcome.seconds:.1f} s; {counts}){', MISSED' if is_miss else ''}"
            )
        print(f"| {shape.title} | {shape.least:.1f} s | {' | '.join(cells.values())} |", flush=True)
    sys.exit(has_missed)


if __name__ == "__main__":
    main()
