"""The flags of `compare`."""

from proveout._cli import arguments
from proveout._cli.arguments import Parser
from proveout._cli.flags import (
    budget_flag,
    eval_flag,
    json_flag,
    limit_flags,
    output_flag,
    repeats_flag,
    results_flag,
    tag_flag,
    yes_flag,
)
from proveout_common.text.i18n import _

# Those that mean nothing without --run.
RUNNING_FLAGS = (
    "margin",
    "seed",
    "tag",
    "runs",
    "max_concurrency",
    "timeout",
    "budget",
    "force",
    "yes",
    "output",
)


def compare_flags(parser: Parser) -> None:
    parser.takes_targets(2)
    parser.epilog = _(
        "A is the baseline. Each side is one of:\n"
        "  codex                         an experiment's latest results\n"
        "  codex@HEAD~1                  its results at a git revision\n"
        "  codex@20260102-030405-a1b2c3  its results in a run; `proveout runs` lists them"
    )
    add = parser.add_argument
    eval_flag(parser)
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
    group = parser.add_argument_group(_("with --run"))
    add = group.add_argument
    text = _("also stop once they are shown to differ by less than this")
    add("--margin", type=arguments.margin, metavar="D", help=text)
    add("--seed", type=arguments.seed, metavar="N", help=_("picks the order of the evals (default: 0)"))
    tag_flag(group)
    repeats_flag(group)
    limit_flags(group)
    budget_flag(group)
    add("--force", action="store_true", default=None, help=_("reuse nothing"))
    yes_flag(group)
    output_flag(group, default=None)
