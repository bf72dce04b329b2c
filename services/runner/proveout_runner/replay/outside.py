"""Signs that an agent did something that the ledger does not record, and so no replay repeats."""

import json
import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Sequence

from proveout_common.matching.vocabulary import canonical_tool
from proveout_protos.model_pb2 import Evidence

_INSTALLS = r"""
    \b(?:pip[\d.]*|pipx|uv|apt|apt-get|apk|dnf|yum|conda|mamba|micromamba|brew|gem|cargo|go|npm|pnpm|yarn|bun
    |poetry|make)\b(?:\s+-\S+)*\s+(?:install|uninstall|reinstall|add|remove|purge|upgrade|sync|ci|i|get)\b
"""
_LINGERS = r"""
    (?<![&>|])&(?![&>\w])|\b(?:nohup|setsid|disown|systemctl|crontab|useradd|daemonize|tmux)\b
    |\bservice\s+\S+\s+(?:re)?start\b
"""
_COMMITS = r"""
    \bgit\b(?:\s+-[Cc]\s+\S+)*\s+(?:init|add|commit|checkout|switch|branch|merge|rebase|reset|tag|stash|config
    |cherry-pick|revert|push)\b
"""
_WRITES = r"""
    (?:>|\b(?:tee|touch|mkdir|rm|chmod\s+\S+|(?:cp|mv|ln)(?:\s+-\S+)*\s+\S+)(?:\s+-\S+)*\s)\s*['"]?
    (?:~|\$HOME|/(?:etc|usr|opt|var|srv|root|home|logs))/
"""
_REACHES = re.compile("|".join([_INSTALLS, _LINGERS, _COMMITS, _WRITES]), re.VERBOSE)
_FOLDER_COMMAND = re.compile(r"\b(?:mkdir|rmdir)\s([^;&|<>\n]+)")
_SCRATCH_FILE = re.compile(r"(?<![\w.])/(?:var/)?tmp/[\w.+/-]+")
# What tools make again by themselves.
_CACHE = re.compile(
    r"__pycache__|\.(hypothesis|ipynb_checkpoints|npm|turbo|((mypy|pytest|ruff)_|parcel-)?cache)"
)


def reaches_outside(command: str) -> bool:
    """Whether it looks as if it installs, leaves a process running, uses git's store or writes elsewhere."""
    return _REACHES.search(command) is not None


def signs(
    original: Evidence,
    turns: int,
    *,
    workdir: str,
    lacking: Collection[str],
    named: Sequence[str],
    program: bool,
) -> Iterator[str]:
    """Each is a path or a command.

    Args:
        turns: How many of the original's turns count.
        lacking: What the ledger left out then, and is not there now.
        named: The eval's own commands and paths. A scratch file counts only if one of them names it.
        program: The agent is a command line of the user's.
    """

    def matters(path: str) -> bool:
        return not _SCRATCH_FILE.match(path) or any(path in subject for subject in named)

    yield from (path for path in lacking if not _CACHE.fullmatch(posixpath.basename(path)))
    yield from filter(matters, original.provenance.agent_wrote_outside)
    for kind, text in _actions(original, turns, program=program):
        if kind != "shell":
            if text.startswith(("/", "~/")) and not text.startswith(f"{workdir}/") and matters(text):
                yield text
        elif reaches_outside(text.replace(f"{workdir}/", "")) or any(
            map(matters, _SCRATCH_FILE.findall(text))
        ):
            yield text


def unrecorded_folders(original: Evidence, turns: int, *, program: bool) -> dict[str, str]:
    """For a ledger that knew no empty folders: commands that may have made or removed one, by its name."""
    if all(part.HasField("folders") for part in original.diff.turns[:1]):
        return {}
    filled = {
        name for part in original.diff.turns for file in part.files for name in file.path.split("/")[:-1]
    }
    return {
        name: text
        for kind, text in _actions(original, turns, program=program)
        if kind == "shell"
        for words in _FOLDER_COMMAND.findall(text)
        for word in words.split()
        if (name := posixpath.basename(word.strip("'\"/"))) not in filled and not word.startswith("-")
    }


def _actions(original: Evidence, turns: int, *, program: bool) -> Iterator[tuple[str, str]]:
    for command in original.commands:
        # A coding agent's own command line holds the prompt, and says nothing of what it did.
        if command.HasField("turn") and command.turn < turns and (program or command.source.file):
            yield "shell", shlex.join(command.argv)
    for turn in original.turns[:turns]:
        for event in turn.reply.events:
            kind = event.canonical or canonical_tool(event.name)
            if event.type == "action.called" and kind in ("shell", "file_write", "file_edit"):
                yield kind, _subject(event.input_json)


def _subject(input_json: str) -> str:
    """A tool's command or path, under the names that the agents give it."""
    try:
        given = json.loads(input_json)
    except ValueError:
        return input_json
    if isinstance(given, dict):
        given = next((given[key] for key in ("file_path", "path", "command", "cmd") if key in given), given)
    return " ".join(map(str, given)) if isinstance(given, list) else str(given)
