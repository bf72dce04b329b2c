"""Turns a page's values into HTML. Every value is escaped, and nothing in a template is marked safe."""

import functools
import json
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import jinja2
from google.protobuf.message import Message
from markupsafe import Markup

from proveout_common.matching.findings import shown_scores, threshold_of
from proveout_common.results.owners import OWNER_NAMES, owner_of
from proveout_common.results.reads import change_names
from proveout_common.text.display import money, percent, plain, seconds
from proveout_common.text.i18n import speaking, translated, translations
from proveout_common.text.templates import translated_message, translated_text
from proveout_runner.viewer.addresses import Address

# Each with its tag in HTML, and its own name for itself.
LANGUAGES = {"en": ("en", "English"), "zh_Hans": ("zh-Hans", "简体中文")}
ASSETS = {
    "assets/viewer.css": "text/css; charset=utf-8",
    "assets/attempt.css": "text/css; charset=utf-8",
    "assets/viewer.js": "text/javascript; charset=utf-8",
    "assets/icon.svg": "image/svg+xml",
}

_POLICY = "default-src 'none'; script-src {own}; style-src {own}; img-src {own}; base-uri 'none'; {rest}"
SERVED_POLICY = _POLICY.format(own="'self'", rest="connect-src 'self'; form-action 'self'")
# Browsers disagree on whether a file's neighbours are 'self'.
_FOLDER_POLICY = _POLICY.format(own="'self' file:", rest="form-action 'none'")

_LONGEST_GIST = 160
_EMPHASIS = re.compile(r"(```|`|\*\*)((?<=```)[^`]{1,20000}|[^`*\n]{1,300})\1")

_HERE = Path(__file__).parent


class Frame(NamedTuple):
    """What a page needs to know of where it is shown."""

    address: Address
    title: str
    language: str
    link: Callable[[Address], str]
    # What leads from the page to the top.
    root: str
    served: bool = True
    pulse: str = ""


def render(template: str, values: Mapping[str, object], frame: Frame) -> bytes:
    def link(kind: str, **query: object) -> str:
        return frame.link(Address.of(kind, **query))

    policy = SERVED_POLICY if frame.served else _FOLDER_POLICY
    page = _environment(frame.language).get_template(f"{template}.html")
    with speaking(frame.language):
        return page.render(values, frame=frame, link=link, policy=policy, now=time.time()).encode()


def read_asset(name: str) -> bytes:
    return (_HERE / name).read_bytes()


@functools.cache
def _environment(language: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        extensions=["jinja2.ext.i18n"],
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.install_gettext_translations(translations(language))  # type: ignore[attr-defined]
    environment.globals.update(languages=LANGUAGES, threshold_of=threshold_of, shown_scores=shown_scores)
    environment.filters.update(
        money=money,
        percent=percent,
        seconds=seconds,
        number="{:,}".format,
        score="{:.4g}".format,
        points=points,
        share=_share,
        utc=_utc,
        known=_known,
        quote=quote,
        message=translated_message,
        translated=lambda text, holder: translated_text(holder, text),
        owner=lambda error: OWNER_NAMES[owner_of(error)],
        change=lambda name: translated(change_names([name])),
        readable=_readable,
        fields=_fields_of,
        gist=_gist,
        emphasised=_emphasised,
    )
    return environment


def _visible(value: object) -> object:
    """Writes out control characters, which a browser would drop, and those that reorder text."""
    return plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _known(message: Message, field: str) -> object:
    return getattr(message, field) if message.HasField(field) else None


def points(difference: float) -> str:
    """A difference of rates, in percentage points. A bound near 0 keeps its sign, which is the verdict."""
    rounded = round(difference * 100, 1)
    text = f"{rounded:+g}" if rounded else f"{difference * 100:+.1g}"
    return text.replace("-", "−") if abs(difference) > 1e-12 else "0"


def _share(share: float) -> str:
    """A share as an SVG length, so that a chart takes any width while its text keeps its size."""
    return f"{min(max(share, 0), 1):.2%}"


def _utc(unix_time: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix_time))


def _emphasised(text: str) -> list[tuple[str, str]]:
    """A message as (style, text), for Markdown's bold and code. Checks saw the marks, so they stay."""
    pieces, end = [], 0
    for found in _EMPHASIS.finditer(text):
        mark, style = ("mark", found[1]), "bold" if found[1] == "**" else "mono"
        pieces += [("", text[end : found.start()]), mark, (style, found[2]), mark]
        end = found.end()
    return [*pieces, ("", text[end:])]


def _readable(json_text: str) -> str:
    """JSON laid out for reading. A string is shown as its text, or laid out too if it holds JSON."""
    try:
        value = json.loads(json_text)
        if isinstance(value, str):
            return _readable(value) if value.startswith(("{", "[")) else value
        return json.dumps(value, ensure_ascii=False, indent=2)
    except (ValueError, RecursionError):
        return json_text


def _fields_of(json_text: str) -> list[tuple[str, str]]:
    """An object's fields, with texts as they are, so that a script or a file keeps its lines."""
    try:
        value = json.loads(json_text)
        if isinstance(value, dict):
            return [
                (name, field if isinstance(field, str) else _readable(json.dumps(field)))
                for name, field in value.items()
            ]
    except (ValueError, RecursionError):
        pass
    return [("", _readable(json_text))] if json_text else []


def _gist(json_text: str) -> str:
    """The values on one short line."""
    return " ".join(", ".join(text[:1000] for _, text in _fields_of(json_text)).split())[:_LONGEST_GIST]
