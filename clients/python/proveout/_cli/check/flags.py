"""The flags of `check`."""

from proveout._cli import arguments
from proveout._cli.arguments import Parser
from proveout._cli.flags import json_lines_flag, limit_flags, results_flag, strict_flag, tag_flag
from proveout_common.text.i18n import _


def check_flags(parser: Parser) -> None:
    parser.takes_targets()
    parser.epilog = _(
        "The reference must pass, and an idle agent and each cheat must fail. No agent is called.\n"
        "It exits with 1 if that is not so, or is not known. docs/check.md lists the probes."
    )
    add = parser.add_argument
    tag_flag(parser)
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
    limit_flags(parser)
    strict_flag(parser)
    json_lines_flag(parser)
    results_flag(parser)
