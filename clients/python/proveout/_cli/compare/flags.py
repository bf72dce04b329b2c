"""The flags of `compare`."""

from proveout._cli import arguments
from proveout._cli.arguments import Parser
from proveout._cli.flags import json_flag, results_flag
from proveout_common.i18n import _

# Those that mean nothing without --run.
RUNNING_FLAGS = ("margin", "seed", "tag", "runs", "max_concurrency", "timeout", "budget", "force", "output")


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
    _running_flags(parser)


def _running_flags(parser: Parser) -> None:
    text = _("run both in pairs, and stop as soon as there is an answer")
    parser.add_argument("--run", action="store_true", help=text)
    add = parser.add_argument_group(_("with --run")).add_argument
    text = _("also stop once they are shown to differ by less than this")
    add("--margin", type=arguments.margin, metavar="D", help=text)
    add("--seed", type=arguments.seed, metavar="N", help=_("picks the order of the evals (default: 0)"))
    text = _("only evals with this tag; repeat for any of several")
    add("--tag", action="append", type=arguments.name, default=[], metavar="T", help=text)
    add("--runs", type=arguments.count, metavar="N", help=_("attempts of each eval"))
    add("--max-concurrency", type=arguments.count, metavar="N", help=_("attempts that execute at once"))
    add("--timeout", type=arguments.timeout, metavar="S", help=_("seconds for each attempt"))
    text = _("start nothing once an experiment spent this")
    add("--budget", type=arguments.dollars, metavar="USD", help=text)
    add("--force", action="store_true", default=None, help=_("reuse nothing"))
    text = _("human (a dashboard), agent (plain lines), ci, or auto (the default)")
    add("--output", choices=("auto", "human", "agent", "ci"), metavar="MODE", help=text)
