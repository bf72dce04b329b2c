"""The table of commands, and the parsing that picks one. It imports nothing heavy, so `--help` is quick."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, NoReturn

from proveout._cli import flags
from proveout._cli.arguments import Parser, suggestion
from proveout_common.text.i18n import N_, _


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
        "list": _Command("sandbox:list_sandboxes", "[flags]", N_("List sandboxes."), flags.report_flags),
        "enter": _Command(
            "sandbox:enter", "ID|@LOCATOR", N_("Open a shell in a kept sandbox."), flags.sandbox_enter_flags
        ),
        "stop": _Command(
            "sandbox:stop", "ID|@LOCATOR... | --all", N_("Destroy kept sandboxes."), flags.sandbox_stop_flags
        ),
        "prune": _Command(
            "sandbox:prune",
            "[flags]",
            N_("Destroy expired and orphaned sandboxes."),
            flags.sandbox_prune_flags,
        ),
    },
)

_SERVE = _Group(
    N_("Run one service for other hosts."),
    {
        "runner": _Command("serve:serve", "", N_("Plan, run and store attempts."), flags.serve_flags),
        "sandbox": _Command(
            "serve:serve", "", N_("Create sandboxes, and be their model gateway."), flags.serve_flags
        ),
        "judge": _Command("serve:serve", "", N_("Grade text with judge models."), flags.serve_flags),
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
            flags.run_flags,
        ),
        "regrade": _Command(
            "run:run",
            "[EXPERIMENT [EVAL...]] [flags]",
            N_("Judge stored attempts with the present evals, with no agent."),
            lambda parser: flags.run_flags(parser, regrade=True),
        ),
        "accept": _Command(
            "accept:accept",
            "[CHANGE...] [flags]",
            N_("Keep stored results across a change."),
            flags.accept_flags,
        ),
        "check": _Command(
            "check:check",
            "[EXPERIMENT [EVAL...]] [flags]",
            N_("Test the evals themselves, with no agent and for free."),
            flags.check_flags,
        ),
        "show": _Command(
            "show.command:show",
            "[@LOCATOR | EVAL...] [flags]",
            N_("Show results and their evidence."),
            flags.show_flags,
        ),
        "compare": _Command(
            "compare.command:compare",
            "A B [flags]",
            N_("Say whether B is better than A, and how sure that is."),
            flags.compare_flags,
        ),
        "calibrate": _Command(
            "calibrate:calibrate",
            "LABELS [flags]",
            N_("Measure the judge against your labels, and correct pass rates."),
            flags.calibrate_flags,
        ),
        "view": _Command("view:view", "[flags]", N_("Browse results in a web viewer."), flags.view_flags),
        "export": _Command(
            "export:export",
            "[@LOCATOR... | EVAL...] [flags]",
            N_("Write results as CSV or JSON Lines."),
            flags.export_flags,
        ),
        "runs": _Command(
            "runs:list_runs",
            "[flags]",
            N_("List stored runs, with their ids and commits."),
            flags.runs_flags,
        ),
        "list": _Command(
            "listing:list_project",
            "[EXPERIMENT [EVAL...]] [flags]",
            N_("List experiments and evals."),
            flags.list_flags,
        ),
        "doctor": _Command(
            "doctor:doctor",
            "[flags]",
            N_("Check the project, store, sandboxes, keys and judges."),
            flags.report_flags,
        ),
        "clean": _Command(
            "clean:clean", "[flags]", N_("Delete results that later runs replaced."), flags.clean_flags
        ),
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
    parser.set_defaults(handler=command.handler, verb=word, words=words)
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
