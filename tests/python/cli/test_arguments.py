import subprocess
import sys

import pytest

from proveout._cli.grammar import parse
from proveout_common.host.version import VERSION


def refusal(capsys, line):
    with pytest.raises(SystemExit) as exit:
        parse(line.split())
    assert exit.value.code == 2
    captured = capsys.readouterr()
    assert captured.out == ""
    return captured.err


def test_flags_may_come_between_positionals_and_exp_is_run():
    args = parse(["exp", "--runs", "3", "codex", "--tag", "a", "basic", "--tag=b", "more", "--", "--odd"])
    assert (args.handler, args.runs, args.tag) == ("run:run", 3, ["a", "b"])
    assert args.targets == ["codex", "basic", "more", "--odd"]


@pytest.mark.parametrize(
    ("line", "kept", "targets"),
    [
        ("run codex", None, ["codex"]),
        ("run --keep-sandbox codex", "failed", ["codex"]),
        ("run --keep-sandbox all", "failed", ["all"]),
        ("run --keep-sandbox=all codex", "all", ["codex"]),
    ],
)
def test_a_bare_keep_sandbox_means_failed_and_swallows_nothing(line, kept, targets):
    args = parse(line.split())
    assert (args.keep_sandbox, args.targets) == (kept, targets)


def test_an_absent_flag_leaves_the_experiments_setting_alone():
    assert (parse(["run"]).early_exit, parse(["run"]).strict) == (None, None)
    assert parse(["run", "--no-early-exit"]).early_exit is False


@pytest.mark.parametrize(
    "flag",
    [
        "--runs=0",
        "--runs=-1",
        "--runs=1.5",
        "--runs=99999999999",
        "--max-concurrency=0",
        "--timeout=0",
        "--timeout=nan",
        "--timeout=inf",
        "--budget=-1",
        "--budget=nan",
        "--min-pass-rate=80",
        "--min-pass-rate=nan",
        "--keep-sandbox=some",
        "--output=fancy",
        "--junit=",
        "--results=",
    ],
)
def test_a_wrong_value_is_refused_by_the_flags_name(capsys, flag):
    assert f"argument {flag.partition('=')[0]}: " in refusal(capsys, f"run {flag}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --dry", "There is no flag --dry. Did you mean --dry-run?"),
        ("run --bugdet=3", "There is no flag --bugdet. Did you mean --budget?"),
        ("rnu", "There is no command 'rnu'. Did you mean run?"),
        ("sandbox lst", "There is no command 'lst'. Did you mean list?"),
        ("--json run", "A command must come before the flag --json."),
        ("clean everything", "Did not expect the argument 'everything'."),
        ("clean --older-than soon", "'soon' is not an age such as"),
        ("", "commands:"),
    ],
)
def test_a_mistake_is_named(capsys, line, message):
    assert message in refusal(capsys, line)


def test_an_age_has_a_unit_or_is_seconds():
    ages = [parse(["clean", "--older-than", age]).older_than for age in ("90", "1.5h", "7d")]
    assert ages == [90, 5400, 604_800]


@pytest.mark.parametrize("words", [["--help"], ["run", "--help"], ["--version"]])
def test_help_imports_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", "-m", "proveout", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}

    assert "argparse" in imported
    assert not imported & {"grpc", "google", "rich", "asyncio", "structlog", "proveout_core"}
    assert done.stdout.startswith(f"proveout {VERSION}" if "--version" in words else "usage: proveout")
