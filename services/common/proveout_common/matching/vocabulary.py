"""The names that events and queries use."""

import re

EVENT_TYPES = (
    "message",
    "thinking",
    "action.called",
    "action.result",
    "skill.loaded",
    "subagent.called",
    "subagent.completed",
    "input.requested",
    "context.injected",
    "compaction",
    "error",
)

_ENDINGS = ("completed", "failed", "rejected")

# "unknown" is for a result that does not say whether its call failed.
RESULT_STATUSES = (*_ENDINGS, "unknown")

# A call is pending while its turn waits for input.
CALL_STATUSES = (*_ENDINGS, "pending")

# In a query's arguments, an object with only this key is a regular expression.
PATTERN_KEY = "proveout:pattern"

_OWN_NAMES = {
    "file_read": "read read_file read_many_files read_text_file fs_read view_file view_image notebook_read",
    "file_write": "write write_file write_to_file create_file fs_write",
    "file_edit": (
        "edit edit_file multi_edit notebook_edit fs_edit apply_patch apply_diff file_change "
        "replace_in_file str_replace str_replace_editor str_replace_based_edit_tool"
    ),
    "shell": (
        "bash sh powershell terminal exec_command command_execution local_shell shell_command unified_exec "
        "run_command run_shell_command run_terminal_cmd execute_bash execute_command"
    ),
    "web_fetch": "fetch fetch_url read_url",
    "web_search": "web_search_preview web_search_call google_web_search search_web",
    "glob": "find_files",
    "grep": "grep_files grep_search ripgrep search_file_content",
    "list_dir": "ls list_directory list_files fs_list",
    "agent_task": "task agent subagent spawn_agent",
    "unknown": "",
}

CANONICAL_TOOLS = tuple(_OWN_NAMES)

_SEPARATORS = re.compile(r"[_.-]")


def _folded(name: str) -> str:
    return _SEPARATORS.sub("", name).lower()


_CANONICAL = {
    _folded(name): canonical
    for canonical, names in _OWN_NAMES.items()
    for name in (canonical, *names.split())
}


def canonical_tool(name: str) -> str:
    """What a tool does, going by its name. Case and separators do not matter."""
    return _CANONICAL.get(_folded(name), "unknown")
