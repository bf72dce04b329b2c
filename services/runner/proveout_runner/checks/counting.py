"""Counts and orders over a record that may be incomplete.

An answer stands only if no missing part could change it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from proveout_common.matching.findings import Finding, failed, passed, unavailable
from proveout_common.matching.previews import counted

_Item = TypeVar("_Item")
_Step = TypeVar("_Step")

_LISTED = 6


def count_between(
    fits: Iterable[bool | None], least: int, most: int | None, *, seen: str, missing: str, doubt: str = ""
) -> Finding:
    """Whether the number of items that fit is in a range.

    None stands for an item that may fit, for the reason `doubt`. `missing` says why there may be more items.
    """
    answers = list(fits)
    certain = answers.count(True)
    possible = certain + answers.count(None)
    if (most is not None and certain > most) or (not missing and possible < least):
        return failed(seen)
    if certain >= least and (most is None or (not missing and possible <= most)):
        return passed(seen)
    return unavailable(missing or doubt)


def in_order(
    items: Iterable[_Item],
    steps: Sequence[_Step],
    fits: Callable[[_Item, _Step], bool],
    *,
    seen: str,
    missing: str,
) -> Finding:
    remaining = iter(items)
    for position, step in enumerate(steps):
        if not any(fits(item, step) for item in remaining):
            place = f" after {steps[position - 1]}" if position else ""
            return unavailable(missing) if missing else failed(f"no {step}{place} in {seen}")
    return passed(seen)


def listing(
    items: Sequence[_Item], noun: str, describe: Callable[[_Item], str] = str, most: int = _LISTED
) -> str:
    if not items:
        return f"no {noun}s"
    more = f", and {len(items) - most:,} more" if len(items) > most else ""
    return f"{counted(len(items), noun)}: {', '.join(map(describe, items[:most]))}{more}"


def how_many(count: int | None, noun: str) -> str:
    if count is None:
        return f"at least 1 {noun}"
    return f"exactly {counted(count, noun)}" if count else f"no {noun}"
