"""The flags of `runs`."""

from proveout._cli import arguments
from proveout._cli.arguments import Parser
from proveout._cli.flags import json_flag, results_flag
from proveout_common.text.i18n import _


def runs_flags(parser: Parser) -> None:
    text = _("how many of the newest to list (default: 20)")
    parser.add_argument("--limit", type=arguments.count, default=20, metavar="N", help=text)
    json_flag(parser)
    results_flag(parser)
