"""`show @LOCATOR` and the viewer's first page, on a store of 100,000 attempts and on one of 100."""

import argparse
import contextlib
import http.client
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from measuring import measure

PROVEOUT = (sys.executable, "-m", "proveout")
SMALL = 100
SHOW_TARGET, PAGE_TARGET = 1.5, 5
EXPERIMENTS = 2
ROWS_A_PAGE = 50

EVALS = """
from proveout import evaluation
from proveout.expect import includes

@evaluation(cases=[{{"input": f"say word{{n}}", "target": f"word{{n % 3 and n}}"}} for n in range({evals})])
async def echo(t, case):
    turn = await t.send(case["input"])
    t.check(turn.text, includes(case["target"]))
"""

EXPERIMENT = """
from proveout import Experiment, Reply, agent

@agent
async def echo(message, ctx):
    return Reply(message, cost=0.01)

experiment = Experiment(agent=echo)
"""


def fill(folder: Path, attempts: int) -> str:
    """By a real run, with one attempt to a cell of the grid. Gives the locator of one in the middle."""
    for name in ("evals", "experiments"):
        (folder / name).mkdir(parents=True)
    (folder / "evals" / "echo.py").write_text(EVALS.format(evals=attempts // EXPERIMENTS))
    for number in range(EXPERIMENTS):
        (folder / "experiments" / f"echo{number}.py").write_text(EXPERIMENT)
    output = measure(
        [*PROVEOUT, "run", "--json", "--allow-failures", "--max-concurrency", "64"], folder
    ).stdout
    locators = [line["locator"] for line in map(json.loads, output.splitlines()) if line["type"] == "attempt"]
    if len(locators) != attempts:
        sys.exit(f"expected {attempts} attempts, and got {len(locators)}")
    return str(locators[attempts // 2])


@contextlib.contextmanager
def viewer(folder: Path) -> Iterator[SplitResult]:
    command = [*PROVEOUT, "view", "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout
            yield urlsplit(process.stdout.readline().split()[-1].decode())
        finally:
            process.terminate()


def first_page(address: SplitResult) -> float:
    """The viewer keeps no results between requests, so each reads the store."""
    began = time.perf_counter()
    with contextlib.closing(http.client.HTTPConnection(address.netloc)) as connection:
        connection.request("GET", address.path)
        page = connection.getresponse().read()
    seconds = time.perf_counter() - began
    if (cells := page.count(b"data-counts")) != ROWS_A_PAGE * EXPERIMENTS:
        sys.exit(f"expected a page of {ROWS_A_PAGE} evals, and got {cells} cells")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=100_000, help="an even number, from 100")
    sizes = (SMALL, parser.parse_args().attempts)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as viewers:
        folders = [Path(scratch, name) for name in ("small", "large")]
        stores = [(folder, fill(folder, size)) for folder, size in zip(folders, sizes, strict=True)]
        # In turns, so that a busy moment weighs on both stores.
        shows = [
            [measure([*PROVEOUT, "show", at], folder).seconds for folder, at in stores] for _ in range(9)
        ]
        addresses = [viewers.enter_context(viewer(folder)) for folder in folders]
        pages = [[first_page(address) for address in addresses] for _ in range(51)]
    print(f"{'milliseconds':34}{sizes[0]:>9,}{sizes[1]:>9,} attempts")
    for name, rounds, target in (
        ("show @LOCATOR, median of 9", shows, SHOW_TARGET),
        ("first page, first request", pages[:1], PAGE_TARGET),
        ("first page, median of 50 more", pages[1:], PAGE_TARGET),
    ):
        small, large = (statistics.median(times) * 1000 for times in zip(*rounds, strict=True))
        outcome = "met" if large / small <= target else "MISSED"
        print(f"{name:34}{small:9.1f}{large:9.1f}  {large / small:.2f}x (target {target}x: {outcome})")


if __name__ == "__main__":
    main()
