"""proveout beside Inspect AI, pydantic-evals, Harbor and a plain pool of processes, on the same work."""

import argparse
import dataclasses
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import contenders
from contenders import Work
from measuring import Measured

ECHO = Work("echo", 10_000)
ONE = Work("echo", 1)
COMMANDS = Work("commands", 1_000, sandbox="local")
HUMANEVAL = Work("humaneval", 164, concurrency=10, sandbox="local")
IN_DOCKER = Work("humaneval", 164, concurrency=8, sandbox="docker")
MANY = Work("echo", 100_000)
SLEEPERS = Work("echo", 1_000, concurrency=1_000, sleep=10)
SLOW = Work("echo", 48, concurrency=8, sandbox="docker", sleep=4)

Contender = Callable[..., Measured]


class Row(NamedTuple):
    work: str
    ours: float
    baseline: str
    theirs: float
    target: float
    # Whether the target caps ours over theirs. Otherwise it is a floor for theirs over ours.
    at_most: bool = False
    unit: str = "s"

    def __str__(self) -> str:
        ratio = self.ours / self.theirs if self.at_most else self.theirs / self.ours
        met = ratio <= self.target if self.at_most else ratio >= self.target
        target = f"{'≤' if self.at_most else '≥'} {self.target:g}×{'' if met else ', MISSED'}"
        ours, theirs = (f"{value:.2f} {self.unit}" for value in (self.ours, self.theirs))
        return f"| {self.work} | {ours} | {self.baseline} | {theirs} | {ratio:.2f}× | {target} |"


def medians(times: int, *entries: tuple[Contender, *tuple[Work, ...]]) -> list[Measured]:
    """The entries take turns, since a shared machine's speed drifts from one minute to the next."""

    def once(contender: Contender, *work: Work) -> Measured:
        with tempfile.TemporaryDirectory() as folder:
            return contender(Path(folder), *work)

    rounds = [[once(*entry) for entry in entries] for _ in range(times)]
    return [sorted(of_entry)[times // 2] for of_entry in zip(*rounds, strict=True)]


def twice(folder: Path, work: Work) -> Measured:
    contenders.proveout(folder, work)
    return contenders.proveout(folder, work)


def echo() -> Iterator[Row]:
    name = f"{ECHO.count:,} echo attempts"
    first, again, pydantic = medians(
        7, (contenders.proveout, ECHO), (twice, ECHO), (contenders.pydantic_evals, ECHO)
    )
    (inspect,) = medians(1, (contenders.inspect, ECHO))
    yield Row(name, first.seconds, "Inspect AI", inspect.seconds, 30)
    yield Row(name, first.seconds, "pydantic-evals", pydantic.seconds, 1)
    yield Row("Their peak memory", first.peak_mib, "Inspect AI", inspect.peak_mib, 1, unit="MiB")
    yield Row("The same again, all reused", again.seconds, "the first run", first.seconds, 3)


def start() -> Iterator[Row]:
    ours, theirs = medians(7, (contenders.proveout_help,), (contenders.inspect_help,))
    yield Row("`--help`", ours.seconds, "Inspect AI", theirs.seconds, 10)
    ours, theirs = medians(7, (contenders.proveout, ONE), (contenders.inspect, ONE))
    yield Row("A whole run of one eval", ours.seconds, "Inspect AI", theirs.seconds, 5)


def commands() -> Iterator[Row]:
    name = f"{COMMANDS.count:,} attempts of a write and three commands, isolated"
    ours, theirs = medians(3, (contenders.proveout, COMMANDS), (contenders.inspect, COMMANDS))
    yield Row(name, ours.seconds, "Inspect AI, not isolated", theirs.seconds, 2)


def humaneval() -> Iterator[Row]:
    ours, theirs = medians(7, (contenders.proveout, HUMANEVAL), (contenders.plain_pool, HUMANEVAL))
    yield Row("HumanEval, isolated", ours.seconds, "a plain pool", theirs.seconds, 2, at_most=True)


def docker() -> Iterator[Row]:
    peers = {"Inspect AI": contenders.inspect, "Harbor": contenders.harbor}
    if refusal := contenders.inspect_refuses_docker():
        print(f"Inspect AI's row in Docker is left out. It says: {refusal}", file=sys.stderr)
        del peers["Inspect AI"]
    ours, *others = medians(1, *((one, IN_DOCKER) for one in (contenders.proveout, *peers.values())))
    for name, theirs in zip(peers, others, strict=True):
        yield Row("HumanEval in Docker", ours.seconds, name, theirs.seconds, 4)


def ahead() -> Iterator[Row]:
    name = f"{SLOW.count} attempts in Docker, of an agent that takes {SLOW.sleep:g} s"
    narrow = dataclasses.replace(SLOW, width=SLOW.concurrency)
    ours, without = medians(3, (contenders.proveout, SLOW), (contenders.proveout, narrow))
    yield Row(name, ours.seconds, "no sandbox made ahead", without.seconds, 1.1)


def growth() -> Iterator[Row]:
    few, many = medians(3, (contenders.proveout, ECHO), (contenders.proveout, MANY))
    name = f"{MANY.count:,} echo attempts"
    yield Row(name, many.seconds, f"{ECHO.count:,} of them", few.seconds, 11, at_most=True)
    each = (many.peak_mib - few.peak_mib) * 1024 / (MANY.count - ECHO.count)
    yield Row("Memory for each added attempt", each, "the allowance", 2, 1, at_most=True, unit="KiB")


def sleepers() -> Iterator[Row]:
    name = f"{SLEEPERS.count:,} attempts at once, of an agent that sleeps"
    (ours,) = medians(3, (contenders.proveout, SLEEPERS))
    yield Row(name, ours.seconds, "the sleep", SLEEPERS.sleep, 1.2, at_most=True)


def main() -> None:
    parts = {
        part.__name__: part for part in (echo, start, commands, humaneval, docker, ahead, growth, sleepers)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args().only
    print("| Work | proveout | Against | Which took | Ratio | Target |\n|---|---|---|---|---|---|")
    for name in chosen:
        for row in parts[name]():
            print(row, flush=True)


if __name__ == "__main__":
    main()
