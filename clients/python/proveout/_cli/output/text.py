"""Values as text that is safe to put on a terminal."""

import re

from proveout_common.text.display import money, one_line, percent, plain, seconds, whole_seconds, written_out

__all__ = [
    "counted",
    "money",
    "natural",
    "one_line",
    "percent",
    "plain",
    "seconds",
    "whole_seconds",
    "written_out",
]

_NUMBER = re.compile("[0-9]+")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def natural(name: str) -> str:
    """Sorts case 2 before case 10."""
    return _NUMBER.sub(lambda number: number[0].zfill(20), name)
