"""Flags that several commands take."""

from proveout._cli import arguments
from proveout._cli.arguments import Parser


def json_flag(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="write JSON")


def results_flag(parser: Parser) -> None:
    text = "where results are stored (default: .proveout)"
    parser.add_argument("--results", type=arguments.name, metavar="DIR", help=text)
