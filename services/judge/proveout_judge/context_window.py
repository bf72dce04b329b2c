"""Tells from a server's count of tokens whether it dropped a part of a prompt, as Ollama does unasked."""

import re
import secrets
from dataclasses import replace
from typing import Literal, NamedTuple

from proveout_judge.prompts import Prompt
from proveout_protos.model_pb2 import Usage

# No longer than what tokenizers keep in one token: a word, a few digits, or a run of signs. Space is free.
_PIECE = re.compile(
    r"[^\w\s]?_?(?:[\u2e80-\ud7ff]{1,5}|[^\W\d_\u2e80-\ud7ff]{1,16})"
    r"|0{5,16}|\d{1,4}|(?:[^\w\s]|_){1,128}"
)
# For a tokenizer that is more compact than that.
_MARGIN = 0.7
# No context window is smaller. A count below it is of the part that was not cached, or is made up.
_SMALLEST_WINDOW = 256
# A prompt of fewer tokens than this is never doubted.
_SHORT = 500
_PADDING = 200
_LEAST_GROWTH = 32
# Chinese, Japanese and Korean. A token seldom holds more than two of these, though it can.
_WIDE = re.compile(r"[\u2e80-\ud7ff]")


class Size(NamedTuple):
    """In tokens: the fewest that a prompt can have, and the fewest that it is likely to."""

    least: int
    likely: int


def size_of(prompt: Prompt) -> Size:
    text = f"{prompt.system} {prompt.user}"
    least = int(_MARGIN * _PIECE.subn("", text)[1])
    return Size(least, least + _WIDE.subn("", text)[1] // 4)


def tokens_read(usage: Usage) -> int:
    return usage.input + usage.cache_read + usage.cache_write


def how_much_was_read(size: Size, usage: Usage) -> Literal["all", "part", "unsure"]:
    """Compares a server's count with the prompt's size. No count gives no cause for doubt."""
    read = tokens_read(usage)
    if size.likely < _SHORT or not read:
        return "all"
    # Some servers count cached tokens beside the prompt's, not among them.
    at_most = read + usage.cache_read
    if at_most < size.least and read >= _SMALLEST_WINDOW:
        return "part"
    is_round = any(min(read % step, -read % step) <= 4 for step in (1000, 1024))
    fills_a_window = is_round and read < 6 * size.likely
    return "unsure" if fills_a_window or at_most < size.likely else "all"


def padded(prompt: Prompt) -> Prompt:
    """A longer prompt, whose start no cache holds. A server that reads it all counts more than before."""
    padding = " ".join(str(secrets.randbelow(10)) for _ in range(_PADDING))
    return replace(prompt, system=f"(Request {padding})\n{prompt.system}")


def read_the_padding(size: Size, before: Usage, after: Usage) -> bool:
    return tokens_read(after) >= max(size.least, tokens_read(before) + _LEAST_GROWTH)
