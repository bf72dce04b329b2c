"""Every command and its flags. This imports nothing heavy, so that `--help` is quick."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, NoReturn

from proveout._cli import arguments
from proveout._cli.arguments import Parser, suggestion
from proveout._cli.calibrate.flags import calibrate_flags
from proveout._cli.check.flags import check_flags
from proveout._cli.compare.flags import compare_flags
from proveout._cli.export.flags import export_flags
from proveout._cli.flags import (
    eval_flag,
    exp_flag,
    json_flag,
    results_flag,
    strict_flag,
    tag_flag,
    timeout_flag,
)
from proveout._cli.run_flags import SELECTING, run_flags
from proveout._cli.runs.flags import runs_flags
from proveout._cli.show.flags import show_flags
from proveout._cli.view.flags import view_flags
from proveout_common.text.i18n import N_, _


def _list(parser: Parser) -> None:
    parser.takes_targets()
    parser.epilog = _(SELECTING)
    tag_flag(parser)
    json_flag(parser)
    results_flag(parser)


def _accept(parser: Parser) -> None:
    parser.takes_targets()
    parser.epilog = _(
        'CHANGE is a name from the plan, such as "package langchain" or proveout.\n'
        "With none, it lists those that could be accepted, and changes nothing.\n"
        "Give --timeout and --strict as you give them to run."
    )
    for add_flag in (exp_flag, eval_flag, tag_flag, timeout_flag, strict_flag, json_flag, results_flag):
        add_flag(parser)


def _json_and_results(parser: Parser) -> None:
    json_flag(parser)
    results_flag(parser)


def _clean(parser: Parser) -> None:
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
    results_flag(parser)


def _sandbox_enter(parser: Parser) -> None:
    parser.takes_targets(1)
    results_flag(parser)


def _sandbox_stop(parser: Parser) -> None:
    parser.takes_targets()
    parser.add_argument("--all", action="store_true", help=_("every kept sandbox, of any project"))
    results_flag(parser)


def _serve(parser: Parser) -> None:
    variables = {
        "PROVEOUT_LISTEN": _("host:port (default: 127.0.0.1, and 7701, 7702 or 7703)"),
        "PROVEOUT_TOKEN": _("what clients must send (default on loopback: your own)"),
        "PROVEOUT_TLS_CERT": _("a PEM certificate; PROVEOUT_TLS_KEY names its key"),
        "PROVEOUT_HTTP_LISTEN": _("host:port for /healthz, /readyz and /metrics"),
    }
    lines = [f"  {name:22}{meaning}" for name, meaning in variables.items()]
    parser.epilog = "\n".join([_("variables (docs/services.md has the rest):"), *lines])


class _Command(NamedTuple):
    # As "module:function", under proveout._cli.
    handler: str
    usage: str
    purpose: str
    add_flags: Callable[[Parser], None]


class _Group(NamedTuple):
    purpose: str
    commands: Mapping[str, "_Command | _Group"]


_SANDBOX = _Group(
    N_("List, enter and stop sandboxes."),
    {
        "list": _Command("sandbox:list_sandboxes", "[flags]", N_("List sandboxes."), _json_and_results),
        "enter": _Command(
            "sandbox:enter", "ID|@LOCATOR", N_("Open a shell in a kept sandbox."), _sandbox_enter
        ),
        "stop": _Command(
            "sandbox:stop", "ID|@LOCATOR... | --all", N_("Destroy kept sandboxes."), _sandbox_stop
        ),
        "prune": _Command(
            "sandbox:prune", "[flags]", N_("Destroy expired and orphaned sandboxes."), results_flag
        ),
    },
)

_SERVE = _Group(
    N_("Run one service for other hosts."),
    {
        "runner": _Command("serve:runner", "", N_("Plan, run and store attempts."), _serve),
        "sandbox": _Command("serve:sandbox", "", N_("Create sandboxes, and be their model gateway."), _serve),
        "judge": _Command("serve:judge", "", N_("Grade text with judge models."), _serve),
    },
)

_PROVEOUT = _Group(
    N_("Runs evaluations against AI agents, and says which is better and how sure that is."),
    {
        "init": _Command(
            "init:init", "[DIR]", N_("Write a small project that runs at once."), lambda p: p.takes_targets(1)
        ),
        "run": _Command(
            "run:run",
            "[EXPERIMENT [EVAL...]] [flags]",
            N_("Run experiments on evals (alias: exp)."),
            run_flags,
        ),
        "regrade": _Command(
            "run:run",
            "[EXPERIMENT [EVAL...]] [flags]",
            N_("Judge stored attempts with the present evals, with no agent."),
            lambda parser: run_flags(parser, regrade=True),
        ),
        "accept": _Command(
            "accept:accept", "[CHANGE...] [flags]", N_("Keep stored results across a change."), _accept
        ),
        "check": _Command(
            "check.command:check",
            "[EXPERIMENT [EVAL...]] [flags]",
            N_("Test the evals themselves, with no agent and for free."),
            check_flags,
        ),
        "show": _Command(
            "show.command:show",
            "[@LOCATOR | EVAL...] [flags]",
            N_("Show results and their evidence."),
            show_flags,
        ),
        "compare": _Command(
            "compare.command:compare",
            "A B [flags]",
            N_("Say whether B is better than A, and how sure that is."),
            compare_flags,
        ),
        "calibrate": _Command(
            "calibrate.command:calibrate",
            "LABELS [flags]",
            N_("Measure the judge against your labels, and correct pass rates."),
            calibrate_flags,
        ),
        "view": _Command("view.command:view", "[flags]", N_("Browse results in a web viewer."), view_flags),
        "export": _Command(
            "export.command:export",
            "[@LOCATOR... | EVAL...] [flags]",
            N_("Write results as CSV or JSON Lines."),
            export_flags,
        ),
        "runs": _Command(
            "runs.command:list_runs",
            "[flags]",
            N_("List stored runs, with their ids and commits."),
            runs_flags,
        ),
        "list": _Command(
            "listing:list_project", "[EXPERIMENT [EVAL...]] [flags]", N_("List experiments and evals."), _list
        ),
        "doctor": _Command(
            "doctor:doctor",
            "[flags]",
            N_("Check the project, store, sandboxes, keys and judges."),
            _json_and_results,
        ),
        "clean": _Command("clean:clean", "[flags]", N_("Delete results that later runs replaced."), _clean),
        "sandbox": _SANDBOX,
        "serve": _SERVE,
    },
)

_ALIASES = {"proveout exp": "run"}


def parse(words: Sequence[str]) -> argparse.Namespace:
    """The command's arguments, with its `handler`. Exits for `--help`, `--version` and wrong usage."""
    prog = "proveout"
    command: _Command | _Group = _PROVEOUT
    while isinstance(command, _Group):
        word = _ALIASES.get(f"{prog} {words[0]}", words[0]) if words else ""
        if word not in command.commands:
            _explain(prog, command, word)
        prog, command, words = f"{prog} {word}", command.commands[word], words[1:]
    parser = Parser(prog, _usage(command.usage), _(command.purpose))
    command.add_flags(parser)
    parser.set_defaults(handler=command.handler, words=words)
    return parser.read(words)


def _usage(pattern: str) -> str:
    return pattern.replace("[flags]", _("[flags]"))


def _explain(prog: str, group: _Group, word: str) -> NoReturn:
    commands = "\n".join(f"  {name:11}{_(command.purpose)}" for name, command in group.commands.items())
    parser = Parser(
        prog,
        _usage("COMMAND [flags]"),
        "\n".join([_(group.purpose), "", _("commands:"), commands]),
        _("`{command} COMMAND --help` lists a command's flags.").format(command=prog),
    )
    if group is _PROVEOUT:
        parser.add_argument("--version", action="store_true", help=_("show the version and exit"))
        if word == "--version":
            from proveout_common.host.version import VERSION

            print(f"proveout {VERSION}")
            parser.exit()
    if word in ("-h", "--help", "help"):
        parser.print_help()
        parser.exit()
    if not word:
        parser.exit(2, parser.format_help())
    if word.startswith("-"):
        parser.error(_("A command must come before the flag {flag}.").format(flag=word))
    parser.error(_("There is no command {word!r}.").format(word=word) + suggestion(word, group.commands))
