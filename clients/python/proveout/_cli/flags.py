"""Flags that several commands take."""

from proveout._cli import arguments
from proveout._cli.arguments import Parser
from proveout_common.i18n import _


def json_flag(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help=_("write JSON"))


def results_flag(parser: Parser) -> None:
    text = _("where results are stored (default: .proveout)")
    parser.add_argument("--results", type=arguments.name, metavar="DIR_OR_URL", help=text)
