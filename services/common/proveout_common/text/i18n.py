"""Messages in the reader's language. Codes, JSON and whatever is stored are never translated.

Write `_("Stored {count} attempts.").format(count=...)`: whole sentences, with named placeholders.
Only code that shows text calls `_`. A service speaks English, and `relaying` translates it for a reader.
"""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from gettext import NullTranslations, translation

ENGLISH = "en"
CHINESE = "zh_Hans"
LANGUAGES = (ENGLISH, CHINESE)

_FOLDER = os.path.join(os.path.dirname(__file__), "locale")
_TRADITIONAL = {"hant", "tw", "hk", "mo"}

_of_block: ContextVar[str | None] = ContextVar("language", default=None)
_of_process: str | None = None


def _(message: str) -> str:
    return translations(language()).gettext(message)


def ngettext(singular: str, plural: str, count: int) -> str:
    return translations(language()).ngettext(singular, plural, count)


def pgettext(context: str, message: str) -> str:
    """For a message whose English has another meaning elsewhere."""
    return translations(language()).pgettext(context, message)


def N_(message: str) -> str:
    """Marks a message that is defined here and translated later."""
    return message


def language() -> str:
    """One of LANGUAGES."""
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
    """English for a language that has no catalogue."""
    if language == ENGLISH or language not in LANGUAGES:
        return NullTranslations()
    return translation("proveout", _FOLDER, [language], fallback=True)


def _subtags(name: str) -> list[str]:
    return name.lower().partition(".")[0].partition("@")[0].replace("-", "_").split("_")
