"""The flags of `view`."""

import argparse

from proveout._cli import arguments
from proveout._cli.arguments import Parser
from proveout._cli.flags import results_flag
from proveout_common.text.i18n import _

_HIGHEST_PORT = 65535


def view_flags(parser: Parser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--port", type=_port, metavar="N", help=_("serve on this port (default: 7683, or any free one)"))
    add("--out", type=arguments.name, metavar="DIR", help=_("write the pages to a folder instead"))
    results_flag(parser)


def _port(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text) <= _HIGHEST_PORT):
        raise argparse.ArgumentTypeError(_("{value} is not a port from 0 to 65535").format(value=repr(text)))
    return int(text)
