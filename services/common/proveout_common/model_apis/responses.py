"""Reads why a model stopped, and parts its thinking from its answer."""

import re
from typing import NamedTuple

from proveout_common.text.i18n import N_

# The name of the error event that follows a message which its model did not finish.
CUT_SHORT = "cut_short"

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
    """A `finish_reason` or `stop_reason` in lower case, or "" if it is a known normal end or missing."""
    word = str(reason or "").lower()[:100]
    return "" if _NORMAL.fullmatch(word) else word


def why_stopped(reason: str) -> str:
    """An abnormal reason as a sentence."""
    if reason in LENGTH:
        return N_("The model reached its token limit.")
    if reason in REFUSAL:
        return N_("The model refused to answer.")
    return N_("The model stopped for the reason {reason}.").format(reason=repr(reason))


# A model's own marks. Its template may have written the first, so that the text holds only the second.
_NATIVE = {
    "<think>": "</think>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}
# These also occur in XML, so they count only at the start.
_MARKS = _NATIVE | {f"<{name}>": f"</{name}>" for name in ("thinking", "thought", "reasoning")}


class Parted(NamedTuple):
    thoughts: list[str]
    answer: str
    # False if the text ends within a thought.
    is_finished: bool = True


def part_thinking(text: str, *, may_be_open: bool, prompt: str) -> Parted:
    """Parts a model's thinking from its answer, where a server leaves both in one text.

    Thinking comes first, so a mark within the answer is only text.

    `may_be_open` says that the text may begin within a thought. An XML tag that the `prompt` names is a part
    of the answer that it asks for.
    """
    marks = {start: end for start, end in _MARKS.items() if start in _NATIVE or start not in prompt}
    thoughts, rest = [], text.lstrip()
    if may_be_open and not rest.startswith(tuple(marks)):
        for opening, closing in _NATIVE.items():
            thought, found, after = _partition(rest, closing)
            if found and opening not in thought:
                thoughts, rest = [thought], after.lstrip()
                break
    while len(thoughts) < 100 and (opening := next(filter(rest.startswith, marks), "")):
        thought, found, rest = _partition(rest.removeprefix(opening), marks[opening])
        thoughts.append(thought)
        if not found:
            return Parted(thoughts, "", is_finished=False)
        rest = rest.lstrip()
    return Parted(thoughts, rest if thoughts else text)


def _partition(text: str, mark: str) -> tuple[str, str, str]:
    """Like `str.partition`, at the first mark that does not stand in quotes."""
    for found in re.finditer(re.escape(mark), text):
        before, after = text[found.start() - 1 : found.start()], text[found.end() : found.end() + 1]
        if before != after or before not in ("`", "'", '"'):
            return text[: found.start()], mark, text[found.end() :]
    return text, "", ""
