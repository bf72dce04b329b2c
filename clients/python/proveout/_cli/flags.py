"""The flags of every command, first those that several share, and then in the order of `proveout --help`.

They are kept apart from the commands, whose imports would make `--help` slow.
"""

import argparse
from argparse import _ActionsContainer as Flags
from collections.abc import Mapping
from typing import Any

from proveout._cli import arguments
from proveout._cli.arguments import Parser
from proveout_common.text.i18n import N_, _

_SELECTING = N_('EXPERIMENT and EVAL are ids, or prefixes that end at a "/". Nothing means all.')

_EXIT_CODES = {
    0: N_("the run is complete, and each eval passed at least once in each experiment"),
    1: N_("an eval never passed, a gate was missed, the run is incomplete, or a report failed"),
    2: N_("wrong usage or configuration, nothing selected, a failed precheck or an internal fault"),
    130: N_("interrupted"),
}

_HIGHEST_PORT = 65535

# The flags of `compare` that mean nothing without --run.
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


_JSON_LINES = N_("write JSON lines to stdout, and nothing else")

_SWITCH = {"action": "store_true"}
# A switch that is None, and not False, unless it is given.
_OVERRIDE = {"action": "store_true", "default": None}
_NAMES = {"action": "append", "type": arguments.name, "default": []}

# Each flag's help, and its other arguments for argparse.
_SHARED: dict[str, tuple[str, Mapping[str, Any]]] = {
    "--results": (
        N_("where results are stored (default: .proveout)"),
        {"type": arguments.name, "metavar": "DIR_OR_URL"},
    ),
    "--json": (N_("write JSON"), _SWITCH),
    "--history": (N_("every stored attempt, not only the latest"), _SWITCH),
    "--exp": (N_("only this experiment; may be repeated"), {**_NAMES, "type": None, "metavar": "E"}),
    "--eval": (
        N_("only this eval, or those with this prefix; may be repeated"),
        {**_NAMES, "metavar": "EVAL"},
    ),
    "--tag": (N_("only evals with this tag; repeat for any of several"), {**_NAMES, "metavar": "T"}),
    "--runs": (N_("attempts of each eval"), {"type": arguments.count, "metavar": "N"}),
    "--max-concurrency": (
        N_("the most attempts at once, or auto"),
        {"type": arguments.concurrency, "metavar": "N"},
    ),
    "--timeout": (N_("seconds for each attempt"), {"type": arguments.timeout, "metavar": "S"}),
    "--budget": (
        N_("start nothing once an experiment spent this"),
        {"type": arguments.dollars, "metavar": "USD"},
    ),
    "--force": (N_("reuse nothing"), _SWITCH),
    "--yes": (N_("do not ask before paying again after an upgrade or a new limit"), _OVERRIDE),
    "--strict": (N_("make soft checks gates"), _OVERRIDE),
    "--output": (
        N_("human (a dashboard), agent (plain lines), ci, or auto (the default)"),
        {"choices": ("auto", "human", "agent", "ci"), "default": "auto", "metavar": "MODE"},
    ),
}


def _add_shared(flags: Flags, names: str) -> None:
    """Adds shared flags, whose names have spaces between them."""
    for name in names.split():
        text, options = _SHARED[name]
        flags.add_argument(name, help=_(text), **options)


def run_flags(parser: Parser, *, regrade: bool = False) -> None:
    parser.takes_targets()
    parser.set_defaults(regrade=regrade)
    codes = [f"  {code:<5}{_(meaning)}" for code, meaning in _EXIT_CODES.items()]
    parser.epilog = "\n".join([_(_SELECTING), "", _("exit codes:"), *codes])
    add = parser.add_argument
    _add_shared(parser, "--tag --runs --max-concurrency --timeout")
    if regrade:
        parser.set_defaults(yes=True, budget=None, group=None, early_exit=None, rerun=[])
    else:
        _add_shared(parser, "--budget --yes")
        add(
            "--group",
            type=arguments.name,
            metavar="ID",
            help=_("share the budget with other runs of this ID"),
        )
        text = _("stop an eval's attempts at its first pass")
        add("--early-exit", action=argparse.BooleanOptionalAction, help=text)
        add(
            "--rerun",
            action="append",
            default=[],
            choices=("errored", "failed"),
            help=_("draw these kept outcomes again, which tilts the pass rate upwards"),
        )
    _add_shared(parser, "--force")
    add("--dry-run", action="store_true", help=_("say what would be reused, what would run and why"))
    _add_shared(parser, "--strict")
    parser.add_attached("--keep-sandbox", ("failed", "all"), _("keep sandboxes to look into; reuses nothing"))
    add(
        "--min-pass-rate", type=arguments.rate, metavar="P", help=_("exit 1 if an experiment's rate is lower")
    )
    add("--allow-failures", action="store_true", help=_("do not exit 1 just because an eval never passed"))
    _add_shared(parser, "--output")
    add("--json", action="store_true", help=_(_JSON_LINES))
    add("--junit", type=arguments.name, metavar="FILE", help=_("also write a JUnit XML report"))
    _add_shared(parser, "--results")


def accept_flags(parser: Parser) -> None:
    parser.takes_targets()
    parser.epilog = _(
        'CHANGE is a name from the plan, such as "package langchain" or proveout.\n'
        "With none, it lists those that could be accepted, and changes nothing.\n"
        "Give --timeout and --strict as you give them to run."
    )
    _add_shared(parser, "--exp --eval --tag --timeout --strict --json --results")


def check_flags(parser: Parser) -> None:
    parser.takes_targets()
    parser.epilog = _(
        "The reference must pass, and an idle agent and each cheat must fail. No agent is called.\n"
        "It exits with 1 if that is not so, or is not known. docs/reference/cli.md lists the probes."
    )
    add = parser.add_argument
    _add_shared(parser, "--tag")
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
    _add_shared(parser, "--max-concurrency --timeout --strict")
    add("--json", action="store_true", help=_(_JSON_LINES))
    _add_shared(parser, "--results")


def show_flags(parser: Parser) -> None:
    parser.takes_targets()
    add = parser.add_argument
    add(
        "--exp", action="append", default=[], metavar="E", help=_("only this experiment; twice: side by side")
    )
    _add_shared(parser, "--history")
    add("--source", action="store_true", help=_("the eval's code, with checks and turns on their lines"))
    add("--execution", action="store_true", help=_("messages, tool calls and commands, as cards"))
    add("--grep", metavar="RE", help=_("only the cards that match this regular expression"))
    add("--expand", metavar="ID", help=_("cards in full: t2.c3, cmd1, a turn as t2, or all"))
    parser.add_attached("--timing", ("brief", "full"), _("phases, with their turns and commands"))
    add("--diff", action="store_true", help=_("what the agent changed, as a patch"))
    add("--trace", action="store_true", help=_("the agent's spans, as a tree with a waterfall"))
    _add_shared(parser, "--json --results")


def compare_flags(parser: Parser) -> None:
    parser.takes_targets(2)
    parser.epilog = _(
        "A is the baseline. Each side is one of:\n"
        "  codex                         an experiment's latest results\n"
        "  codex@HEAD~1                  its results at a git revision\n"
        "  codex@20260102-030405-a1b2c3  its results in a run; `proveout runs` lists them"
    )
    add = parser.add_argument
    _add_shared(parser, "--eval")
    parser.set_bare_value("--fail-on-regression", "0")
    text = _("exit 1 if the whole 95%% interval lies below -MARGIN (default: 0)")
    add("--fail-on-regression", type=arguments.rate, metavar="[=MARGIN]", help=text)
    text = _("say how many evals it takes to see this difference (default: 0.03)")
    add("--detect", type=arguments.rate, metavar="D", help=text)
    _add_shared(parser, "--json")
    add("--markdown", action="store_true", help=_("write Markdown for a pull request"))
    _add_shared(parser, "--results")
    _running_flags(parser)


def _running_flags(parser: Parser) -> None:
    text = _("run both in pairs, and stop as soon as there is an answer")
    parser.add_argument("--run", action="store_true", help=text)
    group = parser.add_argument_group(_("with --run"))
    add = group.add_argument
    text = _("also stop once they are shown to differ by less than this")
    add("--margin", type=arguments.margin, metavar="D", help=text)
    add("--seed", type=arguments.seed, metavar="N", help=_("picks the order of the evals (default: 0)"))
    _add_shared(group, "--tag --runs --max-concurrency --timeout --budget --force --yes --output")
    parser.set_defaults(output=None, force=None)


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
    _add_shared(parser, "--exp --eval --json --results")


def view_flags(parser: Parser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--port", type=_port, metavar="N", help=_("serve on this port (default: 7683, or any free one)"))
    add("--out", type=arguments.name, metavar="DIR", help=_("write the pages to a folder instead"))
    _add_shared(parser, "--results")


def _port(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text) <= _HIGHEST_PORT):
        raise argparse.ArgumentTypeError(_("{value} is not a port from 0 to 65535").format(value=repr(text)))
    return int(text)


def export_flags(parser: Parser) -> None:
    parser.takes_targets()
    add = parser.add_argument
    _add_shared(parser, "--exp")
    add("--run", type=arguments.name, metavar="RUN", help=_("the attempts that this run made or reused"))
    _add_shared(parser, "--history")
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
    _add_shared(parser, "--results")


def runs_flags(parser: Parser) -> None:
    text = _("how many of the newest to list (default: 20)")
    parser.add_argument("--limit", type=arguments.count, default=20, metavar="N", help=text)
    _add_shared(parser, "--json --results")


def list_flags(parser: Parser) -> None:
    parser.takes_targets()
    parser.epilog = _(_SELECTING)
    _add_shared(parser, "--tag --json --results")


def report_flags(parser: Parser) -> None:
    _add_shared(parser, "--json --results")


def clean_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("--all", action="store_true", help=_("delete the current results too"))
    add(
        "--older-than",
        type=arguments.age,
        default=0,
        metavar="AGE",
        help=_("spare younger results (12h, 7d)"),
    )
    add("--dry-run", action="store_true", help=_("only say what would be deleted"))
    add("--yes", action="store_true", help=_("do not ask before deleting current results"))
    _add_shared(parser, "--results")


def sandbox_enter_flags(parser: Parser) -> None:
    parser.takes_targets(1)
    _add_shared(parser, "--results")


def sandbox_prune_flags(parser: Parser) -> None:
    _add_shared(parser, "--results")


def sandbox_stop_flags(parser: Parser) -> None:
    parser.takes_targets()
    parser.add_argument("--all", action="store_true", help=_("every kept sandbox, of any project"))
    _add_shared(parser, "--results")


def serve_flags(parser: Parser) -> None:
    variables = {
        "PROVEOUT_LISTEN": _("host:port (default: 127.0.0.1, and 7701, 7702 or 7703)"),
        "PROVEOUT_TOKEN": _("what clients must send (default on loopback: your own)"),
        "PROVEOUT_TLS_CERT": _("a PEM certificate; PROVEOUT_TLS_KEY names its key"),
        "PROVEOUT_HTTP_LISTEN": _("host:port for /healthz, /readyz and /metrics"),
    }
    lines = [f"  {name:22}{meaning}" for name, meaning in variables.items()]
    parser.epilog = "\n".join([_("variables (docs/operations/services.md has the rest):"), *lines])
