"""Values as text that is safe to show."""

import math
import re
from typing import TYPE_CHECKING

from proveout_common.text.i18n import _

if TYPE_CHECKING:
    from proveout_protos.model_pb2 import SourceLine

# Controls other than tab and line feed, line separators, bidirectional overrides and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BREAKS = re.compile(r"[ \t]*\n\s*|\t")


def plain(text: str) -> str:
    """The text with whatever a terminal would act on written out, as in `\\x1b`. Tabs and line feeds stay."""
    if text.isprintable():
        return text
    return _UNSAFE.sub(written_out, text.replace("\r\n", "\n"))


def written_out(character: re.Match[str]) -> str:
    point = ord(character[0])
    return f"\\x{point:02x}" if point < 0x100 else f"\\u{point:04x}"


def one_line(text: str, limit: int = 2000) -> str:
    """Plain text on a single line. Past the limit the middle goes, since output often ends with its point."""
    text = text.strip()
    if len(text) > limit:
        text = f"{text[: limit // 2]} ... {text[-(limit // 2) :]}"
    return _BREAKS.sub(" ", plain(text))


def place(source: "SourceLine") -> str:
    """A line of code as "file:line"."""
    return one_line(f"{source.file}:{source.line}" if source.line else source.file)


def located(message: str, source: "SourceLine") -> str:
    """A message, after the place that it is about unless it names that already."""
    where = place(source)
    return message if where in message else f"{where}: {message}"


def money(amount: float | None, partial: bool = False) -> str:
    """Dollars, with three significant digits for small sums. A partial sum is a lower bound."""
    if amount is None or not math.isfinite(amount):
        return _("unknown")
    if amount == 0 or abs(amount) >= 0.1:
        text = f"${amount:,.2f}"
    else:
        places = min(2 - math.floor(math.log10(abs(amount))), 8)
        whole, fraction = f"{amount:.{places}f}".split(".")
        text = f"${whole}.{fraction.rstrip('0').ljust(2, '0')}"
    return _("{amount} (partial)").format(amount=text) if partial else text


def seconds(duration: float) -> str:
    """A duration in its two largest units: 12ms, 3.4s, 42s, 5m07s, 2h05m, 3d04h."""
    if not math.isfinite(duration):
        return _("unknown")
    duration = max(duration, 0)
    if duration < 0.9995:
        return f"{duration * 1000:.0f}ms"
    if duration < 9.95:
        return f"{duration:.1f}s"
    return whole_seconds(round(duration))


def whole_seconds(duration: float) -> str:
    """A duration for a clock that ticks, where fractions would only flicker."""
    minutes, second = divmod(max(int(duration), 0), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}d{hour:02}h"
    if hours:
        return f"{hours}h{minute:02}m"
    return f"{minute}m{second:02}s" if minutes else f"{second}s"


def percent(rate: float) -> str:
    """A rate that rounds to 0% or 100% only if it is exactly that."""
    tenths = round(rate * 1000)
    if 0 < rate < 1:
        tenths = min(max(tenths, 1), 999)
    return f"{tenths / 10:g}%"
