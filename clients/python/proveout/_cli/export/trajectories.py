"""Fetches attempts as ATIF trajectories, and writes them as documents of their own."""

import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TextIO

from proveout._cli.damage import unless_lost
from proveout._cli.export.atif import trajectory
from proveout._cli.output.files import destination
from proveout._json.values import Line
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import _, ngettext
from proveout_protos.model_pb2 import Attempt
from proveout_protos.runner_pb2 import GetAttemptRequest
from proveout_protos.runner_pb2_grpc import RunnerStub


def trajectories(runner: RunnerStub, attempts: Iterable[Attempt]) -> Iterator[Line]:
    made = lacking = 0
    lost = None
    for attempt in attempts:
        found = unless_lost(
            attempt.locator, lambda locator: runner.GetAttempt(GetAttemptRequest(locator=locator))
        )
        if isinstance(found, Fault):
            lost = found
        elif one := trajectory(attempt, found.evidence):
            made += 1
            yield one
        else:
            lacking += 1
    if lost and not made:
        raise lost
    if lacking:
        text = ngettext(
            "{count} attempt sent its agent no message, and so has no trajectory.",
            "{count} attempts sent their agent no message, and so have no trajectory.",
            lacking,
        ).format(count=f"{lacking:,}")
        if not made:
            raise Fault("nothing-selected", text)
        print(text, file=sys.stderr)


def is_folder(name: str | None) -> bool:
    """Any name but that of a JSON or JSON Lines file, a device or a pipe."""
    if name is None or name == "-":
        return False
    if os.path.exists(name):
        return os.path.isdir(name)
    return not name.lower().endswith((".json", ".jsonl", ".ndjson"))


def write_files(all_of_them: Iterable[Line], folder: str) -> None:
    for one in all_of_them:
        with destination(os.path.join(folder, f"{os.path.basename(one['session_id'])}.json")) as out:
            write_one([one], out)


def write_one(only: Iterable[Line], out: TextIO) -> None:
    first, *others = itertools.islice(only, 2)
    if others:
        message = _(
            "A .json file holds one trajectory. Name one attempt, or give --out a folder or a .jsonl file."
        )
        raise Fault("usage", message)
    out.write(json.dumps(first, allow_nan=False, indent=2) + "\n")
