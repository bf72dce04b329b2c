"""The flags of `compare`."""

from proveout._cli import arguments
from proveout._cli.arguments import Parser
from proveout._cli.flags import json_flag, results_flag
from proveout_common.i18n import _


def compare_flags(parser: Parser) -> None:
    parser.takes_targets(2)
    parser.epilog = _(
        "A is the baseline. Each side is one of:\n"
        "  codex                         an experiment's latest results\n"
        "  codex@HEAD~1                  its results at a git revision\n"
        "  codex@20260102-030405-a1b2c3  its results in a run; `proveout runs` lists them"
    )
    add = parser.add_argument
    text = _("only this eval, or those with this prefix; may be repeated")
    add("--eval", action="append", type=arguments.name, default=[], metavar="EVAL", help=text)
    parser.set_bare_value("--fail-on-regression", "0")
    text = _("exit 1 if the whole 95%% interval lies below -MARGIN (default: 0)")
    add("--fail-on-regression", type=arguments.rate, metavar="[=MARGIN]", help=text)
    text = _("say how many evals it takes to see this difference (default: 0.03)")
    add("--detect", type=arguments.rate, metavar="D", help=text)
    json_flag(parser)
    add("--markdown", action="store_true", help=_("write Markdown for a pull request"))
    results_flag(parser)
