"""Why an attempt is not reused, in the reader's language."""

import re
from collections.abc import Iterable

from proveout_common.text.i18n import _, pgettext
from proveout_common.text.relaying import relayed_phrase

_CHANGES = re.compile(r"(.+?)(?: and (\d+) more)? changed", re.DOTALL)


def reason_words(reason: str) -> str:
    """A plan's reason is a fixed phrase, or a list of the parts of a fingerprint that changed."""
    if not (changes := _CHANGES.fullmatch(reason)):
        return relayed_phrase(reason)
    text = _("{parts} and {count} more changed") if changes[2] else _("{parts} changed")
    return text.format(parts=part_words(changes[1].split(", ")), count=changes[2])


def part_words(parts: Iterable[str]) -> str:
    # The runner takes this name out of a longer one, so it has no template.
    words = (_("judge settings") if part == "judge settings" else relayed_phrase(part) for part in parts)
    return pgettext("between names", ", ").join(words)
