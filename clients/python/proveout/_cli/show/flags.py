"""The flags of `show`."""

from proveout._cli.arguments import Parser
from proveout._cli.flags import json_flag, results_flag
from proveout_common.text.i18n import _


def show_flags(parser: Parser) -> None:
    parser.takes_targets()
    add = parser.add_argument
    add(
        "--exp", action="append", default=[], metavar="E", help=_("only this experiment; twice: side by side")
    )
    add("--history", action="store_true", help=_("every stored attempt, not only the latest"))
    add("--source", action="store_true", help=_("the eval's code, with checks and turns on their lines"))
    add("--execution", action="store_true", help=_("messages, tool calls and commands, as cards"))
    add("--grep", metavar="RE", help=_("only the cards that match this regular expression"))
    add("--expand", metavar="ID", help=_("cards in full: t2.c3, cmd1, a turn as t2, or all"))
    parser.add_attached("--timing", ("brief", "full"), _("phases, with their turns and commands"))
    add("--diff", action="store_true", help=_("what the agent changed, as a patch"))
    add("--trace", action="store_true", help=_("the agent's spans, as a tree with a waterfall"))
    json_flag(parser)
    results_flag(parser)
