"""Why a model stopped, from a `finish_reason` or a `stop_reason`. Only a known reason is a normal end."""

# Those of OpenAI and Anthropic, and those that servers of open models pass on.
_NORMAL = frozenset(
    {"stop", "tool_calls", "function_call", "end_turn", "stop_sequence", "tool_use"}
    | {"eos", "eos_token", "complete", "tool_call"}
)
LENGTH = frozenset({"length", "max_tokens", "model_length", "model_context_window_exceeded"})
REFUSAL = frozenset({"refusal", "content_filter"})
# The server gave up, and may not the next time.
INTERRUPTED = frozenset({"error", "abort", "aborted", "insufficient_system_resource"})


def abnormal(reason: object) -> str:
    """The reason in lower case, or "" if it is a normal end or the server gave none."""
    word = str(reason or "").lower()[:100]
    return "" if word in _NORMAL else word
