"""The flags of `export`."""

from proveout._cli import arguments
from proveout._cli.arguments import Parser
from proveout._cli.flags import exp_flag, results_flag
from proveout_common.text.i18n import _


def export_flags(parser: Parser) -> None:
    parser.takes_targets()
    add = parser.add_argument
    exp_flag(parser)
    add("--run", type=arguments.name, metavar="RUN", help=_("the attempts that this run made or reused"))
    add("--history", action="store_true", help=_("every stored attempt, not only the latest"))
    add(
        "--format",
        choices=("csv", "jsonl", "atif"),
        help=_("default: as the name of --out says, or else csv"),
    )
    add(
        "--evidence",
        action="store_true",
        help=_("add checks, turns, commands, spans and files; implies jsonl"),
    )
    add("--out", type=arguments.name, metavar="FILE", help=_("write this file instead of standard output"))
    results_flag(parser)
