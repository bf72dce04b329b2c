"""The selection that a command's arguments make."""

import argparse

from proveout_protos.worker_pb2 import Selection


def selection_of(args: argparse.Namespace) -> Selection:
    targets = [valid_text(target) for target in args.targets]
    return Selection(experiments=targets[:1], evals=targets[1:], tags=map(valid_text, args.tag))


def valid_text(word: str) -> str:
    """An argument's bytes need not be UTF-8, as text on the wire must be."""
    return word.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
