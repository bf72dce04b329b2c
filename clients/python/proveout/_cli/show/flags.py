"""The flags of `show`."""

from proveout._cli.arguments import Parser
from proveout._cli.flags import json_flag, results_flag


def show_flags(parser: Parser) -> None:
    parser.takes_targets()
    add = parser.add_argument
    add("--exp", action="append", default=[], metavar="E", help="only this experiment; twice: side by side")
    add("--history", action="store_true", help="every stored attempt, not only the latest")
    add("--diff", action="store_true", help="what the agent changed, as a patch")
    json_flag(parser)
    results_flag(parser)
