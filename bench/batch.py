"""What the sandbox service's Batch saves: the same runs with it, and with a gRPC call for each operation."""

import functools
import sys
from pathlib import Path

import contenders
from peers import COMMANDS, Row, medians

# Batch is a second RPC layer, and is worth its code only while it saves this much on small commands.
TARGET = 1.15

_WITHOUT_BATCH = """
import sys
from unittest import mock

from proveout._cli.main import main

with mock.patch("proveout_runner.broker.services.BatchedStub", lambda stub: stub):
    sys.exit(main())
"""


def main() -> None:
    program: list[str | Path] = [sys.executable, "-P", "-c", _WITHOUT_BATCH]
    without = functools.partial(contenders.proveout, program=program)
    print("| Work | With Batch | Against | Which took | Ratio | Target |\n|---|---|---|---|---|---|")
    ours, theirs = medians(5, (contenders.proveout, COMMANDS), (without, COMMANDS))
    name = f"{COMMANDS.count:,} attempts of a write and three commands"
    print(Row(name, ours.seconds, "a call for each", theirs.seconds, TARGET))
    sys.exit(theirs.seconds / ours.seconds < TARGET)


if __name__ == "__main__":
    main()
