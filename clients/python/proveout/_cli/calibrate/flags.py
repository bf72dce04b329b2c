"""The flags of `calibrate`."""

from proveout._cli import arguments
from proveout._cli.arguments import Parser
from proveout._cli.flags import eval_flag, exp_flag, json_flag, results_flag
from proveout_common.text.i18n import _


def calibrate_flags(parser: Parser) -> None:
    parser.takes_targets(1)
    parser.epilog = _(
        "LABELS is a CSV, JSON Lines, JSON or YAML file. Each row has a locator, and a label: pass or fail.\n"
        "  proveout calibrate labels.csv --sample 100  write a random sample; then fill in its labels\n"
        "  proveout calibrate labels.csv               hold the judge against them"
    )
    add = parser.add_argument
    add("--sample", type=arguments.count, metavar="N", help=_("write N attempts to label, to a new file"))
    add("--seed", type=arguments.seed, metavar="N", help=_("picks the sample (default: 0)"))
    text = _("only the judge checks of this name or kind")
    add("--check", type=arguments.name, metavar="NAME", help=text)
    add("--encoding", metavar="NAME", help=_("the encoding of the labels, if it is not UTF-8"))
    exp_flag(parser)
    eval_flag(parser)
    json_flag(parser)
    results_flag(parser)
