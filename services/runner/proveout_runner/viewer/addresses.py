"""Where a page is: its URL when served, and its file in a folder."""

import hashlib
import re
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, urlencode

# Short enough for any file system, and the same on one that ignores case.
_TAME = re.compile(r"@?([0-9a-z][0-9a-z-]{7,39})")
_FOLDERS = {"attempt": "attempts", "patch": "attempts", "eval": "evals", "run": "runs"}


class Address(NamedTuple):
    # overview, compare, history, run, eval, attempt or patch.
    kind: str
    query: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, kind: str, **query: object) -> Self:
        """An address without empty values or a first page's number, so that a page has only one."""
        pairs = [
            (name, str(value))
            for name, values in sorted(query.items())
            for value in (values if isinstance(values, list) else [values])
            if value and (name, value) != ("page", 1)
        ]
        return cls(kind, tuple(pairs))

    @classmethod
    def from_url(cls, target: str) -> Self:
        path, _, query = target.partition("?")
        return cls(path.removeprefix("/") or "overview", tuple(parse_qsl(query)))

    def all(self, name: str) -> list[str]:
        return [value for key, value in self.query if key == name]

    def get(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    @property
    def page(self) -> int:
        text = self.get("page")
        return max(1, int(text)) if text.isascii() and text.isdecimal() and len(text) < 10 else 1

    def at_page(self, page: int) -> Self:
        rest = tuple(pair for pair in self.query if pair[0] != "page")
        return self._replace(query=(*rest, ("page", str(page))) if page > 1 else rest)

    @property
    def url(self) -> str:
        path = "/" if self.kind == "overview" else f"/{self.kind}"
        return f"{path}?{urlencode(self.query, safe='/@')}" if self.query else path

    @property
    def file(self) -> str:
        """Its path in a folder. A user's id is in it only as a digest, so no id can lead out."""
        if not self.query:
            return "index.html" if self.kind == "overview" else f"{self.kind}.html"
        tame = self.kind != "eval" and len(self.query) == 1 and _TAME.fullmatch(self.get("id"))
        name = tame[1] if tame else hashlib.sha256(self.url.encode()).hexdigest()[:20]
        return f"{_FOLDERS.get(self.kind, self.kind)}/{name}.{'patch' if self.kind == 'patch' else 'html'}"
