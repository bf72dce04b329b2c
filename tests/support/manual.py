"""The manual's pages, read as Markdown."""

import functools
import itertools
import re
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

CHECKOUT = Path(__file__).resolve().parents[2]
PAGES = [
    str(path.relative_to(CHECKOUT))
    for pattern in ("README.md", "CONTRIBUTING.md", "docs/**/*.md", "examples/*/README.md")
    for path in sorted(CHECKOUT.glob(pattern))
]
_MARKDOWN = MarkdownIt("commonmark").enable("table")


class Block(NamedTuple):
    language: str
    text: str
    # As page:line.
    place: str

    @property
    def path(self):
        """The file that its first line names, if it names one."""
        named = re.match(r"# ([\w/]+\.\w+)(:.*)?\n", self.text)
        return named and named[1]


def text_of(page):
    return (CHECKOUT / page).read_text("utf-8")


@functools.cache
def _tokens(page):
    return _MARKDOWN.parse(text_of(page))


def _inline(page, *types):
    return [child for token in _tokens(page) for child in token.children or () if child.type in types]


def blocks(page, *languages):
    fences = [token for token in _tokens(page) if token.type == "fence"]
    found = [Block(one.info, one.content, f"{page}:{one.map[0] + 1}") for one in fences]
    return [block for block in found if not languages or block.language in languages]


def code_spans(page):
    return [token.content for token in _inline(page, "code_inline")]


def code_of_sections(mentioning):
    """The code spans and Python blocks of each section of any page that has this text."""
    parts = [part for page in PAGES for part in text_of(page).split("\n## ") if mentioning in part]
    tokens = [token for part in parts for token in _MARKDOWN.parse(part)]
    spans = [child for token in tokens for child in token.children or () if child.type == "code_inline"]
    return [token.content for token in (*spans, *(one for one in tokens if one.info == "python"))]


def links(page):
    return [token.attrs.get("href") or token.attrs["src"] for token in _inline(page, "link_open", "image")]


def anchors(page):
    """As GitHub makes them of the headings."""
    tokens, found = _tokens(page), []
    for opening, heading in itertools.pairwise(tokens):
        if opening.type == "heading_open":
            words = "".join(child.content for child in heading.children)
            found.append(re.sub(r"[^\w\- ]", "", words.lower()).replace(" ", "-"))
    return {f"{name}-{n}" if (n := found[:at].count(name)) else name for at, name in enumerate(found)}
