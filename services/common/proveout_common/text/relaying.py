"""Translates what a service said. Services speak English, since their words are stored and go into JSON.

The catalogue holds their sentences as templates, and a text is matched against those when it is shown.
A placeholder whose name ends in `_message` holds another message, and one that ends in `_words` a phrase:
those are translated in turn. Any other is copied, as is a text that matches nothing.
"""

import functools
import re
from typing import NamedTuple

from proveout_common.text.i18n import ENGLISH, language, translations

# The context of the templates in the catalogue.
CONTEXT = "relayed"

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_SENTENCE_END = re.compile(r"[.?:](?:\s|$)|_words\}$")
_NESTED = ("_message", "_words")
# A file and line, or the name of an exception.
_LABEL = re.compile(r"\S{1,300}: ")
_DEEPEST = 8


class _Template(NamedTuple):
    # The fixed text before, between and after the placeholders.
    pieces: list[str]
    names: list[str]
    translation: str
    is_sentence: bool


def relayed(text: str) -> str:
    """A service's message, of one sentence or several, in the reader's language."""
    return _translated(text, _templates(language()), 0, phrases=False)


def relayed_phrase(text: str) -> str:
    """The same for a few words. They are too weak a match for any text that a user may have written."""
    return _translated(text, _templates(language()), 0, phrases=True)


def _translated(text: str, templates: list[_Template], depth: int, *, phrases: bool) -> str:
    if depth > _DEEPEST or not templates:
        return text
    for template in templates:
        if (phrases or template.is_sentence) and (match := _match(template, text)):
            given, rest = match
            values = {
                name: _translated(value, templates, depth + 1, phrases=name.endswith("_words"))
                if name.endswith(_NESTED)
                else value
                for name, value in given.items()
            }
            # A template that starts with a service's words is no match if they are someone else's.
            first = "" if template.pieces[0] else template.names[0]
            if not first.endswith(_NESTED) or values[first] != given[first]:
                return template.translation.format_map(values) + _following(rest, templates, depth + 1)
    if not depth and (label := _LABEL.match(text)):
        return label[0] + _translated(text[label.end() :], templates, 1, phrases=False)
    return text


def _following(rest: str, templates: list[_Template], depth: int) -> str:
    """Chinese sentences have no space between them. Lines below a sentence are messages of their own."""
    if rest.startswith("\n"):
        return "\n".join(_line(line, templates, depth) for line in rest.split("\n"))
    bare = rest.removeprefix(" ")
    translated = _translated(bare, templates, depth, phrases=False) if bare else bare
    return rest if translated == bare else translated


def _line(line: str, templates: list[_Template], depth: int) -> str:
    label = found[0] if (found := _LABEL.match(line)) else ""
    return label + _translated(line.removeprefix(label), templates, depth, phrases=False)


def _match(template: _Template, text: str) -> tuple[dict[str, str], str] | None:
    """The placeholders' values, and the text after the sentence. It never backtracks."""
    first, *others = template.pieces
    if not text.startswith(first):
        return None
    at, values = len(first), []
    for piece in others[:-1]:
        if (found := text.find(piece, at)) < 0:
            return None
        values.append(text[at:found])
        at = found + len(piece)
    if others:
        last = others[-1]
        ends = [text.find(last + gap, at) for gap in " \n"] if last.endswith((".", "?")) else []
        found = min((end for end in ends if end >= 0), default=-1)
        if found < 0:
            found = len(text) - len(last) if text.endswith(last, at) else -1
        if found < 0:
            return None
        values.append(text[at:found])
        at = found + len(last)
    rest = text[at:]
    if rest and not (template.is_sentence and rest[0].isspace()):
        return None
    return dict(zip(template.names, values, strict=True)), rest


@functools.cache
def _templates(language: str) -> list[_Template]:
    """The most specific first."""
    if language == ENGLISH:
        return []
    templates = []
    # gettext has no public way to list a catalogue.
    for key, translation in getattr(translations(language), "_catalog", {}).items():
        context, _, english = str(key).partition("\x04")
        if context == CONTEXT:
            parts = _PLACEHOLDER.split(english)
            templates.append(
                _Template(parts[::2], parts[1::2], translation, bool(_SENTENCE_END.search(english)))
            )
    return sorted(
        templates, key=lambda each: (not each.is_sentence, not each.pieces[0], -sum(map(len, each.pieces)))
    )
