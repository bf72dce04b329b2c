"""Standard output for the commands that print once and end."""

import json
import os
import sys
from collections.abc import Iterable

from proveout._cli.output.cells import ENDLESS
from proveout._cli.output.style import Style
from proveout._cli.output.terminal import Descriptor


def look() -> tuple[Style, int]:
    """The style and the width to lay text out for. Only a terminal has an edge."""
    output = Descriptor(1, sys.stdout.encoding, os.environ)
    return (output.style, output.size()[0]) if output.is_terminal else (Style(), ENDLESS)


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)
    sys.stdout.flush()


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False))
