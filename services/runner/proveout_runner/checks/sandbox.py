"""Checks on what the agent did in its sandbox."""

import shlex
from collections.abc import Iterator

from proveout_common.matching.findings import Finding, failed, passed, unavailable
from proveout_common.matching.previews import around, excerpt, preview
from proveout_common.matching.texts import normal, position_of
from proveout_protos.checks_pb2 import NoArguments, PathQuery, TextQuery
from proveout_protos.model_pb2 import (
    CHANGE_KIND_ADDED,
    CHANGE_KIND_DELETED,
    CHANGE_KIND_MODIFIED,
    Command,
    FileChange,
)
from proveout_runner.checks.arguments import Pattern, read_text
from proveout_runner.checks.paths import is_at, may_lie_in
from proveout_runner.checks.scope import Answer, Scope, count_between, has_ended, listing, never_ended
from proveout_runner.checks.tools import calls_in, how_to_say
from proveout_runner.evidence.patch import additions

_CHANGES = {CHANGE_KIND_ADDED: "added", CHANGE_KIND_MODIFIED: "modified", CHANGE_KIND_DELETED: "deleted"}


def file_changed(scope: Scope, query: PathQuery) -> Answer:
    path = read_text("path", query.path, scope.allowance)
    return f"the agent adds or modifies {path}", _missing_diff(scope) or _find_file(
        scope, path, deleted=False
    )


def file_deleted(scope: Scope, query: PathQuery) -> Answer:
    path = read_text("path", query.path, scope.allowance)
    return f"the agent deletes {path}", _missing_diff(scope) or _find_file(scope, path, deleted=True)


def not_in_diff(scope: Scope, query: TextQuery) -> Answer:
    unwanted = read_text("text", query.text, scope.allowance)
    expected = f"no added line or changed path includes {preview(unwanted)}"
    return expected, _missing_diff(scope) or _search_diff(scope, unwanted)


def no_failed_commands(scope: Scope, query: NoArguments) -> Answer:
    indexes = {turn.index for turn in scope.turns}
    commands = [each for each in scope.evidence.commands if each.HasField("turn") and each.turn in indexes]
    calls = [call for call in calls_in(scope) if call.canonical == "shell"]
    failures = [_describe_command(each) for each in commands if each.timed_out or each.exit_code]
    failures += [str(call) for call in calls if call.status == "failed"]
    unknown = [_argv(each) for each in commands if not each.HasField("exit_code") and not each.timed_out]
    unknown += [str(call) for call in calls if not call.status]
    return "none of the agent's commands fails", count_between(
        [True] * len(failures) + [None] * len(unknown),
        0,
        0,
        seen=listing(failures, "failed command"),
        missing=_missing_commands(scope, commands),
        doubt=f"there is no result for {listing(unknown, 'command')}{how_to_say(scope)}",
    )


def _missing_commands(scope: Scope, commands: list[Command]) -> str:
    """Why the agent may have run more commands than are known, or "" if it has not.

    A function agent's commands have a source line and are all recorded. A program's own are not.
    """
    recorded = {command.turn for command in commands if command.source.file}
    for turn in scope.turns:
        if not has_ended(turn):
            return never_ended(turn)
        if not turn.reply.reports_events and turn.index not in recorded:
            return f"the agent did not report which commands it ran in turn {turn.index}"
    return ""


def _missing_diff(scope: Scope) -> Finding | None:
    if not scope.evidence.HasField("diff"):
        return unavailable("no file changes were recorded, since the attempt had no sandbox")
    reason = scope.evidence.diff.unavailable
    return unavailable(f"the record of file changes is not whole: {reason}") if reason else None


def _find_file(scope: Scope, wanted: str | Pattern, *, deleted: bool) -> Finding:
    files = scope.evidence.diff.files
    for file in files:
        if (file.change == CHANGE_KIND_DELETED) == deleted and is_at(file.path, wanted):
            return passed(_describe_file(file))
    for path in scope.evidence.diff.left_out:
        if may_lie_in(path, wanted):
            return unavailable(
                f"the ledger leaves out {path}; look with t.sandbox.exists(...), "
                "or change what is left out under [ledger] in proveout.toml"
            )
    return failed(listing(files, "changed file", _describe_file))


def _search_diff(scope: Scope, unwanted: str | Pattern) -> Finding:
    files = scope.evidence.diff.files
    for file in files:
        if position_of(normal(file.path), unwanted) >= 0:
            return failed(f"it is in the path of {_describe_file(file)}")
    doubt = None
    for path, added in _added_content(scope):
        if added is None:
            doubt = unavailable(f"the content of {path} was not recorded")
            continue
        text = normal(added.decode("utf-8", "replace"))
        if (position := position_of(text, unwanted)) >= 0:
            return failed(f"the agent added to {path}: {around(text, position)}")
    return doubt or passed(
        f"it is not in {listing(files, 'changed file', _describe_file)}" if files else "no changes"
    )


def _added_content(scope: Scope) -> Iterator[tuple[str, bytes | None]]:
    """Each piece that the agent added, with its file's path. None stands for content that is missing.

    All of a binary file counts as added.
    """
    diff = scope.evidence.diff
    written = {
        file.raw_path or file.path.encode(): file for file in diff.files if file.change != CHANGE_KIND_DELETED
    }
    unseen = dict(written)
    for path, runs in additions(scope.blobs.get(diff.patch_sha256, b"")):
        if (file := written.get(path)) is not None:
            unseen.pop(path, None)
            for run in [scope.blobs.get(file.sha256)] if runs is None else runs:
                yield file.path, run
    for file in unseen.values():
        yield file.path, None


def _describe_file(file: FileChange) -> str:
    return f"{file.path} ({_CHANGES.get(file.change, 'changed')})"


def _argv(command: Command) -> str:
    return excerpt(shlex.join(command.argv), 0, 100)


def _describe_command(command: Command) -> str:
    return f"{_argv(command)} ({'timed out' if command.timed_out else f'exit code {command.exit_code}'})"
