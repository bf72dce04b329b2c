"""The flags of `run` and `regrade`."""

import argparse

from proveout._cli import arguments
from proveout._cli.arguments import Parser
from proveout._cli.flags import (
    budget_flag,
    json_lines_flag,
    limit_flags,
    output_flag,
    repeats_flag,
    results_flag,
    strict_flag,
    tag_flag,
    yes_flag,
)
from proveout_common.text.i18n import N_, _

SELECTING = N_('EXPERIMENT and EVAL are ids, or prefixes that end at a "/". Nothing means all.')

_EXIT_CODES = {
    0: N_("the run is complete, and each eval passed at least once in each experiment"),
    1: N_("an eval never passed, a gate was missed, the run is incomplete, or a report failed"),
    2: N_("wrong usage or configuration, nothing selected, a failed precheck or an internal fault"),
    130: N_("interrupted"),
}


def run_flags(parser: Parser, *, regrade: bool = False) -> None:
    parser.takes_targets()
    parser.set_defaults(regrade=regrade)
    codes = [f"  {code:<5}{_(meaning)}" for code, meaning in _EXIT_CODES.items()]
    parser.epilog = "\n".join([_(SELECTING), "", _("exit codes:"), *codes])
    add = parser.add_argument
    tag_flag(parser)
    repeats_flag(parser)
    limit_flags(parser)
    if regrade:
        parser.set_defaults(yes=True, budget=None, group=None, early_exit=None, rerun=[])
    else:
        _saving(parser)
        add(
            "--rerun",
            action="append",
            default=[],
            choices=("errored", "failed"),
            help=_("draw these kept outcomes again, which tilts the pass rate upwards"),
        )
    add("--force", action="store_true", help=_("reuse nothing"))
    add("--dry-run", action="store_true", help=_("say what would be reused, what would run and why"))
    strict_flag(parser)
    parser.add_attached("--keep-sandbox", ("failed", "all"), _("keep sandboxes to look into; reuses nothing"))
    add(
        "--min-pass-rate", type=arguments.rate, metavar="P", help=_("exit 1 if an experiment's rate is lower")
    )
    add("--allow-failures", action="store_true", help=_("do not exit 1 just because an eval never passed"))
    output_flag(parser)
    json_lines_flag(parser)
    add("--junit", type=arguments.name, metavar="FILE", help=_("also write a JUnit XML report"))
    results_flag(parser)


def _saving(parser: Parser) -> None:
    """The flags that hold down what is spent on agents."""
    add = parser.add_argument
    budget_flag(parser)
    yes_flag(parser)
    add("--group", type=arguments.name, metavar="ID", help=_("share the budget with other runs of this ID"))
    add(
        "--early-exit",
        action=argparse.BooleanOptionalAction,
        help=_("stop an eval's attempts at its first pass"),
    )
