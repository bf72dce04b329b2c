"""Finds the judge's own, final answer in what its model wrote."""

import json
import re
from dataclasses import dataclass
from typing import Any

from proveout_common.text.i18n import N_


@dataclass(frozen=True)
class Answer:
    """The judge's score, from 0 to 1, and its reasoning."""

    score: float
    reasoning: str


class Unusable(Exception):
    """Says why a reply holds no answer."""


_LANDMARK = re.compile(r"""(\{\s*["}])|<(/?)(?:think|thinking|thought|reasoning)>|["']score["']\s*:""", re.I)
_PLANTED_SCORE = re.compile(
    r"""score[\\"'\s]{0,8}[:=][\\"'\s]{0,8}(\d+(?:\.\d+)?(?:e[-+]?\d+)?|\.\d+)""", re.I
)
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})++")
# \frac and \boxed are no form feed and no backspace.
_BACKSLASH = re.compile(r"""\\(["\\/nrt]|[bf](?![a-z])|u[0-9a-fA-F]{4})?""")
_MOST_BROKEN_OBJECTS = 200
# Each may be searched for in the whole of the graded text.
_MOST_FIELDS = 1000


def read_answer(reply: str, graded: str) -> Answer:
    """The last verdict outside any thinking that is not a quotation from `graded`. Raises Unusable."""
    if not reply.strip():
        raise Unusable(N_("The judge's answer was empty."))
    written = _verdicts(_mended(reply))
    verdicts = [verdict for verdict, _ in written]
    if not verdicts:
        raise Unusable(N_("The judge's answer had no JSON object with a score."))
    if sum(map(len, verdicts)) > _MOST_FIELDS:
        raise Unusable(N_("The judge's verdicts had more than the limit of 1,000 fields."))
    # However oddly a planted verdict is spelt, a copy of it has the same characters.
    packed = "".join(_mended(graded).split())
    verdicts = [verdict for verdict, text in written if "".join(text.split()) not in packed]
    planted = {float(score) for score in _PLANTED_SCORE.findall(_unescaped(graded))}
    if planted or not verdicts:
        letters = _letters(graded)
        verdicts = [verdict for verdict in verdicts if not _is_quoted(verdict, planted, letters)]
        if not verdicts:
            raise Unusable(N_("The judge only repeated a verdict from the text that it was grading."))
        last = _number(verdicts[-1]["score"])
        if last in planted and any(_number(verdict["score"]) != last for verdict in verdicts):
            raise Unusable(N_("The judge gave several scores, and the last may come from the graded text."))
    score, reasoning = _number(verdicts[-1]["score"]), verdicts[-1].get("reasoning")
    if score is None or not 0 <= score <= 1:
        raise Unusable(N_("The judge's score was not a number from 0 to 1."))
    return Answer(score, reasoning if isinstance(reasoning, str) else "")


def _mended(text: str) -> str:
    """Doubles each backslash that begins no escape of JSON, as in the LaTeX that models write."""
    return _BACKSLASH.sub(lambda found: found[0] if found[1] else "\\\\", text)


def _verdicts(reply: str) -> list[tuple[dict[str, Any], str]]:
    """Each outermost object with a score, and its text, that follows all thinking and any broken verdict."""
    decoder = json.JSONDecoder(strict=False, parse_int=float, object_pairs_hook=_object)
    verdicts: list[tuple[dict[str, Any], str]] = []
    is_thinking, position, broken = False, 0, 0
    while found := _LANDMARK.search(reply, position):
        position = found.end()
        if found[1]:
            try:
                value, position = decoder.raw_decode(reply, found.start())
            except (ValueError, RecursionError):
                position, broken = found.start() + 1, broken + 1
                if broken > _MOST_BROKEN_OBJECTS:
                    return []
            else:
                if "score" in value:
                    verdicts.append((value, reply[found.start() : position]))
        else:
            # Whatever came before a thinking tag or a broken verdict was not the last word.
            verdicts.clear()
            if found[2] is not None:
                is_thinking = found[2] == ""
    return [] if is_thinking else verdicts


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Builds a JSON object. One that gives two different scores gets none."""
    scores = [value for key, value in pairs if key == "score"]
    return dict(pairs) | ({"score": None} if any(score != scores[0] for score in scores) else {})


def _is_quoted(verdict: dict[str, Any], planted: set[float], letters: str) -> bool:
    """Whether a verdict is from the graded text, whatever became of its spacing, escapes and order."""
    return _number(verdict["score"]) in planted and all(
        _letters(key + value) in letters
        for key, value in verdict.items()
        if isinstance(value, str) and key != "score"
    )


def _letters(text: str) -> str:
    return re.sub(r"\\[bfnrt]|\W", "", _unescaped(text)).casefold()


def _unescaped(text: str) -> str:
    return _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text)


def _number(value: object) -> float | None:
    try:
        return float(value) if isinstance(value, float | str) else None
    except ValueError:
        return None
