"""The flags of `check`."""

from proveout._cli import arguments
from proveout._cli.arguments import Parser
from proveout._cli.flags import results_flag
from proveout_common.i18n import _


def check_flags(parser: Parser) -> None:
    parser.takes_targets()
    parser.epilog = _(
        "The reference must pass, and an idle agent and each cheat must fail. No agent is called.\n"
        "It exits with 1 if that is not so, or is not known. docs/check.md lists the probes."
    )
    add = parser.add_argument
    text = _("only evals with this tag; repeat for any of several")
    add("--tag", action="append", type=arguments.name, default=[], metavar="T", help=text)
    text = _("only this probe, or `all` for the harder ones too; may be repeated")
    add("--probe", action="append", type=arguments.name, default=[], metavar="NAME", help=text)
    text = _("leave this probe out; may be repeated")
    add("--skip", action="append", type=arguments.name, default=[], metavar="NAME", help=text)
    add(
        "--runs",
        type=arguments.count,
        metavar="N",
        help=_("times that each reference must pass (default: 3)"),
    )
    add("--judge", action="store_true", help=_("ask the judge too, which costs money"))
    add("--max-concurrency", type=arguments.count, metavar="N", help=_("attempts that execute at once"))
    add("--timeout", type=arguments.timeout, metavar="S", help=_("seconds for each attempt"))
    add("--strict", action="store_true", default=None, help=_("make soft checks gates"))
    add("--json", action="store_true", help=_("write JSON lines to stdout, and nothing else"))
    results_flag(parser)
