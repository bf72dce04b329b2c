"""Flags that several commands take."""

from argparse import _ActionsContainer as Flags

from proveout._cli import arguments
from proveout._cli.arguments import Parser
from proveout_common.text.i18n import _


def json_flag(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help=_("write JSON"))


def results_flag(parser: Parser) -> None:
    text = _("where results are stored (default: .proveout)")
    parser.add_argument("--results", type=arguments.name, metavar="DIR_OR_URL", help=text)


def json_lines_flag(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help=_("write JSON lines to stdout, and nothing else"))


def exp_flag(parser: Parser) -> None:
    text = _("only this experiment; may be repeated")
    parser.add_argument("--exp", action="append", default=[], metavar="E", help=text)


def eval_flag(parser: Parser) -> None:
    text = _("only this eval, or those with this prefix; may be repeated")
    parser.add_argument("--eval", action="append", type=arguments.name, default=[], metavar="EVAL", help=text)


def tag_flag(flags: Flags) -> None:
    text = _("only evals with this tag; repeat for any of several")
    flags.add_argument("--tag", action="append", type=arguments.name, default=[], metavar="T", help=text)


def repeats_flag(flags: Flags) -> None:
    flags.add_argument("--runs", type=arguments.count, metavar="N", help=_("attempts of each eval"))


def limit_flags(flags: Flags) -> None:
    add = flags.add_argument
    add("--max-concurrency", type=arguments.count, metavar="N", help=_("attempts that execute at once"))
    timeout_flag(flags)


def timeout_flag(flags: Flags) -> None:
    flags.add_argument("--timeout", type=arguments.timeout, metavar="S", help=_("seconds for each attempt"))


def budget_flag(flags: Flags) -> None:
    text = _("start nothing once an experiment spent this")
    flags.add_argument("--budget", type=arguments.dollars, metavar="USD", help=text)


def yes_flag(flags: Flags) -> None:
    text = _("do not ask before paying again after an upgrade or a new limit")
    flags.add_argument("--yes", action="store_true", default=None, help=text)


def strict_flag(parser: Parser) -> None:
    parser.add_argument("--strict", action="store_true", default=None, help=_("make soft checks gates"))


def output_flag(flags: Flags, default: str | None = "auto") -> None:
    modes = ("auto", "human", "agent", "ci")
    text = _("human (a dashboard), agent (plain lines), ci, or auto (the default)")
    flags.add_argument("--output", choices=modes, default=default, metavar="MODE", help=text)
