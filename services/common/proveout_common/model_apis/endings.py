"""Why a model stopped, from a `finish_reason` or a `stop_reason`. Only a known reason is a normal end."""

import re

from proveout_common.text.i18n import N_

# Those of OpenAI and Anthropic, and those that servers of open models pass on.
# LangChain runs together the reasons of a stream that gives several.
_NORMAL = re.compile(
    r"(?:stop|tool_calls?|function_call|end_turn|stop_sequence|tool_use|eos|eos_token|complete)+"
)
LENGTH = frozenset({"length", "max_tokens", "model_length", "model_context_window_exceeded"})
REFUSAL = frozenset({"refusal", "content_filter"})
# The server gave up, and may not the next time.
INTERRUPTED = frozenset({"error", "abort", "aborted", "insufficient_system_resource"})


def abnormal(reason: object) -> str:
    """The reason in lower case, or "" if it is a normal end or the server gave none."""
    word = str(reason or "").lower()[:100]
    return "" if _NORMAL.fullmatch(word) else word


def why_stopped(reason: str) -> str:
    """An abnormal reason as a sentence."""
    if reason in LENGTH:
        return N_("The model reached its token limit.")
    if reason in REFUSAL:
        return N_("The model refused to answer.")
    return N_("The model stopped for the reason {reason}.").format(reason=repr(reason))
