"""Every command and its flags. This imports nothing heavy, so that `--help` is quick."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, NoReturn

from proveout._cli import arguments
from proveout._cli.arguments import Parser, suggestion
from proveout._cli.flags import json_flag, results_flag
from proveout._cli.show.flags import show_flags

_SELECTING = 'EXPERIMENT and EVAL are ids, or prefixes that end at a "/". Nothing means all.'

_EXIT_CODES = """exit codes:
  0    the run is complete, and each eval passed at least once in each experiment
  1    an eval never passed, a gate was missed, the run is incomplete, or a report failed
  2    wrong usage or configuration, nothing selected, a failed precheck or an internal fault
  130  interrupted"""


def _run(parser: Parser) -> None:
    parser.takes_targets()
    parser.epilog = f"{_SELECTING}\n\n{_EXIT_CODES}"
    add = parser.add_argument
    _tag(parser)
    add("--runs", type=arguments.count, metavar="N", help="attempts of each eval")
    add("--max-concurrency", type=arguments.count, metavar="N", help="attempts that execute at once")
    add("--timeout", type=arguments.timeout, metavar="S", help="seconds for each attempt")
    add("--budget", type=arguments.dollars, metavar="USD", help="start nothing once an experiment spent this")
    add("--force", action="store_true", help="reuse nothing")
    add("--dry-run", action="store_true", help="say what would be reused, what would run and why")
    add("--strict", action="store_true", default=None, help="make soft checks gates")
    add(
        "--early-exit",
        action=argparse.BooleanOptionalAction,
        help="stop an eval's attempts at its first pass",
    )
    parser.add_attached("--keep-sandbox", ("failed", "all"), "keep sandboxes to look into; reuses nothing")
    add("--min-pass-rate", type=arguments.rate, metavar="P", help="exit 1 if an experiment's rate is lower")
    add("--allow-failures", action="store_true", help="do not exit 1 just because an eval never passed")
    add(
        "--output",
        choices=("auto", "human", "agent", "ci"),
        default="auto",
        metavar="MODE",
        help="human (a dashboard), agent (plain lines), ci, or auto (the default)",
    )
    add("--json", action="store_true", help="write JSON lines to stdout, and nothing else")
    add("--junit", type=arguments.name, metavar="FILE", help="also write a JUnit XML report")
    results_flag(parser)


def _list(parser: Parser) -> None:
    parser.takes_targets()
    parser.epilog = _SELECTING
    _tag(parser)
    json_flag(parser)
    results_flag(parser)


def _doctor(parser: Parser) -> None:
    json_flag(parser)
    results_flag(parser)


def _clean(parser: Parser) -> None:
    add = parser.add_argument
    add("--all", action="store_true", help="delete the current results too")
    add("--older-than", type=arguments.age, default=0, metavar="AGE", help="spare younger results (12h, 7d)")
    add("--dry-run", action="store_true", help="only say what would be deleted")
    add("--yes", action="store_true", help="do not ask before deleting current results")
    results_flag(parser)


def _sandbox_list(parser: Parser) -> None:
    json_flag(parser)
    results_flag(parser)


def _sandbox_enter(parser: Parser) -> None:
    parser.takes_targets(1)
    results_flag(parser)


def _sandbox_stop(parser: Parser) -> None:
    parser.takes_targets()
    parser.add_argument("--all", action="store_true", help="every kept sandbox, of any project")
    results_flag(parser)


def _tag(parser: Parser) -> None:
    text = "only evals with this tag; repeat for any of several"
    parser.add_argument("--tag", action="append", type=arguments.name, default=[], metavar="T", help=text)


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
    "List, enter and stop sandboxes.",
    {
        "list": _Command("sandbox:list_sandboxes", "[flags]", "List sandboxes.", _sandbox_list),
        "enter": _Command("sandbox:enter", "ID|@LOCATOR", "Open a shell in a kept sandbox.", _sandbox_enter),
        "stop": _Command("sandbox:stop", "ID|@LOCATOR... | --all", "Destroy kept sandboxes.", _sandbox_stop),
        "prune": _Command(
            "sandbox:prune", "[flags]", "Destroy expired and orphaned sandboxes.", results_flag
        ),
    },
)

_PROVEOUT = _Group(
    "Runs evaluations against AI agents, and says which is better and how sure that is.",
    {
        "init": _Command(
            "init:init", "[DIR]", "Write a small project that runs at once.", lambda p: p.takes_targets(1)
        ),
        "run": _Command(
            "run:run", "[EXPERIMENT [EVAL...]] [flags]", "Run experiments on evals (alias: exp).", _run
        ),
        "show": _Command(
            "show.command:show",
            "[@LOCATOR | EVAL...] [flags]",
            "Show results and their evidence.",
            show_flags,
        ),
        "list": _Command(
            "listing:list_project", "[EXPERIMENT [EVAL...]] [flags]", "List experiments and evals.", _list
        ),
        "doctor": _Command(
            "doctor:doctor", "[flags]", "Check the project, store, sandboxes, keys and judges.", _doctor
        ),
        "clean": _Command("clean:clean", "[flags]", "Delete results that later runs replaced.", _clean),
        "sandbox": _SANDBOX,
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
    parser = Parser(prog, command.usage, command.purpose)
    command.add_flags(parser)
    parser.set_defaults(handler=command.handler, words=words)
    return parser.read(words)


def _explain(prog: str, group: _Group, word: str) -> NoReturn:
    commands = "\n".join(f"  {name:9}{command.purpose}" for name, command in group.commands.items())
    parser = Parser(
        prog,
        "COMMAND [flags]",
        f"{group.purpose}\n\ncommands:\n{commands}",
        f"`{prog} COMMAND --help` lists a command's flags.",
    )
    if group is _PROVEOUT:
        parser.add_argument("--version", action="store_true", help="show the version and exit")
        if word == "--version":
            from proveout_common.version import VERSION

            print(f"proveout {VERSION}")
            parser.exit()
    if word in ("-h", "--help", "help"):
        parser.print_help()
        parser.exit()
    if not word:
        parser.exit(2, parser.format_help())
    if word.startswith("-"):
        parser.error(f"A command must come before the flag {word}.")
    parser.error(f"There is no command {word!r}.{suggestion(word, group.commands)}")
