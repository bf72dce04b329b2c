"""Messages in the user's language. Codes and JSON are never translated.

Write `_("Stored {count} attempts.").format(count=...)`: whole sentences, with named placeholders.
"""

import functools
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gettext import NullTranslations


def _(message: str) -> str:
    return _translations(language()).gettext(message)


def ngettext(singular: str, plural: str, count: int) -> str:
    return _translations(language()).ngettext(singular, plural, count)


def N_(message: str) -> str:
    """Marks a message that is defined here and translated later, with `_`."""
    return message


def language() -> str:
    """Either "en" or "zh_Hans": from PROVEOUT_LANG, and then the locale."""
    names = ("PROVEOUT_LANG", "LC_ALL", "LC_MESSAGES", "LANG")
    wanted = next(filter(None, map(os.environ.get, names)), "")
    return "zh_Hans" if wanted.lower().startswith("zh") else "en"


@functools.cache
def _translations(language: str) -> "NullTranslations":
    import gettext

    folder = os.path.join(os.path.dirname(__file__), "locale")
    return gettext.translation("proveout", folder, [language], fallback=True)
