"""Messages in the reader's language. Codes, JSON and whatever is stored are never translated.

Write whole sentences, with named placeholders. Code that shows text writes `_("Stored {count} attempts.")`.
A service or the SDK writes `N_("The store has no run {run}.").format(run=run)`, which is English that keeps
its template. `templates.py` carries that to the reader, who calls `translated`.
"""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from gettext import NullTranslations, translation

ENGLISH = "en"
CHINESE = "zh_Hans"
LANGUAGES = (ENGLISH, CHINESE)

PLACEHOLDER = re.compile(r"\{(\w+)\}")

_FOLDER = os.path.join(os.path.dirname(__file__), "locale")
_TRADITIONAL = {"hant", "tw", "hk", "mo"}

_of_block: ContextVar[str | None] = ContextVar("language", default=None)
_of_process: str | None = None


def _(message: str) -> str:
    return translations(language()).gettext(message)


def ngettext(singular: str, plural: str, count: int) -> str:
    return translations(language()).ngettext(singular, plural, count)


def pgettext(context: str, message: str) -> str:
    """Translates a message whose English has another meaning elsewhere."""
    return translations(language()).pgettext(context, message)


class Templated(str):
    """English text that keeps its template and arguments, each of which may be such a text in turn.

    `format`, `+`, `str`, `joined` and `sentences` keep them. An f-string, a slice and any other method
    give bare English, and `tools/messages.py check` lists where that happens.
    """

    template: str
    arguments: dict[str, str]

    def __new__(cls, template: str, arguments: Mapping[str, str] | None = None) -> "Templated":
        self = super().__new__(cls, _filled(template, arguments) if arguments else template)
        self.template = template
        # An argument that the text does not show would escape masking.
        shown = PLACEHOLDER.findall(template) if arguments else ()
        self.arguments = {name: value for name, value in (arguments or {}).items() if name in shown}
        return self

    def format(self, *args: object, **values: object) -> str:
        names = PLACEHOLDER.findall(self.template)
        if self.arguments or self.count("{") != len(names):
            return super().format(*args, **values)
        return Templated(self.template, {name: format(values[name]) for name in names})

    def __add__(self, other: str) -> str:
        return joined("", (self, other)) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: str) -> str:
        return joined("", (other, self)) if isinstance(other, str) else NotImplemented

    def __str__(self) -> str:
        """So that an exception's text keeps its template."""
        return self


def N_(message: str) -> str:
    """Marks a message that is written here and translated later. It is English that keeps its template."""
    return Templated(message)


def joined(separator: str, texts: Iterable[str]) -> str:
    """Like `separator.join`, but it keeps the templates and leaves out empty texts."""
    parts = [part for text in filter(None, texts) for part in (separator, text)][1:]
    if not any(isinstance(part, Templated) for part in parts):
        return "".join(parts)
    arguments = {str(number): part for number, part in enumerate(parts) if part}
    return Templated("".join(f"{{{name}}}" for name in arguments), arguments)


def sentences(*texts: str) -> str:
    """One message of several, with a space between them."""
    return joined(" ", texts)


def translated(text: str) -> str:
    """A `Templated` in the reader's language. Any other text is someone else's words, and stays as it is."""
    if not isinstance(text, Templated) or not text.template or language() == ENGLISH:
        return text
    arguments = {name: translated(value) for name, value in text.arguments.items()}
    # Chinese sentences have no space between them.
    for before, name in itertools.pairwise(arguments):
        if arguments[before].endswith(("。", "？")):
            arguments[name] = arguments[name].removeprefix(" ")
    return _filled(_(text.template), arguments)


def rewritten(text: str, rewrite: Callable[[str], str]) -> str:
    """`rewrite(text)`, as for masking or cutting. The template stays if only its arguments need to change."""
    whole = rewrite(text)
    if not isinstance(text, Templated):
        return whole
    if whole == text:
        return text
    by_argument = {name: rewritten(value, rewrite) for name, value in text.arguments.items()}
    # The first finds several changes, and the second one that shows only in the whole text.
    for start in (Templated(text.template, by_argument), text):
        if isinstance(changed := changed_to(start, whole), Templated):
            return changed
    return whole


def without_longest(text: str) -> str:
    """The text with its longest argument emptied, however deep that lies. `changed_to` puts it back."""
    if not isinstance(text, Templated) or not text.arguments:
        return ""
    longest = max(text.arguments, key=lambda name: len(text.arguments[name]))
    return Templated(text.template, text.arguments | {longest: without_longest(text.arguments[longest])})


def changed_to(text: str, wanted: str) -> str:
    """`wanted`, with the template of `text` if the two differ within one argument at most."""
    if text == wanted:
        return text
    if not isinstance(text, Templated):
        return wanted
    for found in PLACEHOLDER.finditer(text.template):
        before = _filled(text.template[: found.start()], text.arguments)
        after = _filled(text.template[found.end() :], text.arguments)
        if found[1] in text.arguments and wanted.startswith(before) and wanted.endswith(after):
            value = changed_to(text.arguments[found[1]], wanted[len(before) : len(wanted) - len(after)])
            changed = Templated(text.template, text.arguments | {found[1]: value})
            # No other argument is tried, since nested templates would multiply the tries.
            return changed if changed == wanted else wanted
    return wanted


def _filled(template: str, arguments: Mapping[str, str]) -> str:
    """Not `str.format`, with which a template from the wire could reach attributes and items."""
    return PLACEHOLDER.sub(lambda found: arguments.get(found[1], found[0]), template)


def language() -> str:
    return _of_block.get() or _of_process or language_of(os.environ)


def set_language(language: str | None) -> None:
    """Sets the language of every thread. With None it follows the environment again."""
    global _of_process
    _of_process = language


@contextlib.contextmanager
def speaking(language: str) -> Iterator[None]:
    """Sets the language of this thread or task, for the length of the block."""
    token = _of_block.set(language)
    try:
        yield
    finally:
        _of_block.reset(token)


def language_of(environ: Mapping[str, str]) -> str:
    """The language that PROVEOUT_LANG asks for or, failing that, the locale, as GNU gettext reads it."""
    if asked := environ.get("PROVEOUT_LANG", "").strip():
        return CHINESE if _subtags(asked)[0] == "zh" else ENGLISH
    locale = environ.get("LC_ALL") or environ.get("LC_MESSAGES") or environ.get("LANG") or "C"
    if _subtags(locale)[0] in ("c", "posix"):
        return ENGLISH
    for name in (*environ.get("LANGUAGE", "").split(":"), locale):
        spoken, *variants = _subtags(name)
        if spoken == "en":
            break
        if spoken == "zh" and ("hans" in variants or _TRADITIONAL.isdisjoint(variants)):
            return CHINESE
    return ENGLISH


@functools.lru_cache(maxsize=8)
def translations(language: str) -> NullTranslations:
    """The catalogue of a language. English for one that has none."""
    if language == ENGLISH or language not in LANGUAGES:
        return NullTranslations()
    return translation("proveout", _FOLDER, [language], fallback=True)


def _subtags(name: str) -> list[str]:
    return name.lower().partition(".")[0].partition("@")[0].replace("-", "_").split("_")
