"""Parts a model's thinking from its answer, where a server leaves both in one text."""

from typing import NamedTuple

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


def part_thinking(text: str, *, may_be_open: bool) -> Parted:
    """Thinking comes first, so a mark within the answer is only text.

    `may_be_open` says that the text may begin within a thought.
    """
    thoughts, rest = [], text.lstrip()
    if may_be_open and not rest.startswith(tuple(_MARKS)):
        for opening, closing in _NATIVE.items():
            thought, found, after = rest.partition(closing)
            is_quoted = thought.endswith(tuple("`'\"")) and after.startswith(thought[-1])
            if found and opening not in thought and not is_quoted:
                thoughts, rest = [thought], after.lstrip()
                break
    while len(thoughts) < 100 and (opening := next(filter(rest.startswith, _MARKS), "")):
        thought, found, rest = rest.removeprefix(opening).partition(_MARKS[opening])
        thoughts.append(thought)
        if not found:
            return Parted(thoughts, "", is_finished=False)
        rest = rest.lstrip()
    return Parted(thoughts, rest if thoughts else text)
