"""Finds secrets and masks them.

`secrets_in` tells which values of an environment are secrets, and `spellings` how each may be written in
evidence. `keys_in` finds keys in any text, by their shape or by what stands before them. A `Finder` masks
both kinds. No match holds a line break, so masking keeps a patch's line counts.
"""

import base64
import json
import os
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus, unquote

MASK = "[masked]"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r"\w*(?:SECRETS?|TOKEN|PASSWORDS?|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEYS?)|PASS|PAT|AUTHORIZATION"
)
# These also name settings, as in SORT_KEY=created_at.
_DOUBTFUL_WORDS = frozenset({"KEY", "KEYS", "AUTH", "COOKIE", "PWD", "DSN"})
_KEY_KINDS = frozenset({"API", "ACCESS", "PRIVATE", "MASTER", "SIGNING", "ENCRYPTION", "LICENSE"})
# A name that ends in one of these says something about a secret, and does not hold it.
_ABOUT_A_SECRET = re.compile(
    r"FILE|PATH|DIR|SOCK|URL|URI|ENDPOINT|HOST|NAME|USER|USERNAME|ENV|VAR|TYPE|MODE|METHOD|PROVIDER|BACKEND"
    r"|STORE|HELPER|LIMIT|BUDGET|COUNT|LENGTH|SIZE|TTL|TIMEOUT|EXPIRY|EXPIRATION|ENABLED"
)
_PLAIN_WORDS = re.compile(r"[a-z_.-]{1,19}|[A-Z_.-]{1,19}|[\d.]{1,11}")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_URL_USER = re.compile(r"://([^/\s:@]+):?@")
# A webhook's key is a part of its path.
_LONG_SEGMENT = re.compile(r"(?<=/)[\w-]{20,}")
_SCHEME = re.compile(r"^(?:bearer|basic|token|api-?key)(?: |%20|\+)+", re.IGNORECASE)
# A name and its value. The value is not consumed, since it may hold pairs of its own.
_PAIR = re.compile(
    r"""(?<![\w.-])([\w.-]++)["']?[ ]?[=:][ ]?(?=
        "([^"\r\n]*)" | '([^'\r\n]*)' | \{([^"'{}\r\n]*)\}
        | ((?:(?i:bearer|basic|token|api-?key)[ ])?[^\s,;&"']{1,2000})
    )""",
    re.VERBOSE,
)
# As the name of a variable, these would mean something else.
_PARAMETERS = frozenset({"pwd", "sig", "signature", "sharedaccesssignature", "x-amz-signature"})
# A reference to a secret, a model's special token, a PEM file's first line, or the rest of a URL.
_NO_SECRET = ("$", "<", "{", "-----", "//")
_RANDOM = re.compile(r"(?=[A-Za-z]{0,40}\d)(?=\d{0,40}[A-Za-z])[A-Za-z0-9]{12}")


def secrets_in(name: str, value: str, *, is_key: bool = False) -> Iterator[str]:
    """The secrets that a variable holds, going by its name and by what its value is made of.

    None has a line break, so masking keeps a patch's line counts.
    """
    for part in _secret_parts(name, value):
        if _is_long_enough(part) and not _PLAIN_WORDS.fullmatch(part):
            yield part
    if is_key or _holds_secret(name, value):
        for line in _SCHEME.sub("", value.strip()).splitlines():
            if _is_long_enough(line := line.strip()) and not line.startswith("-----"):
                yield line


def without_secrets(name: str, value: str) -> str:
    """The value with each secret in it masked: what stays the same when a key is rotated."""
    # To mask PROMPT_KEY=support_v2 in evidence does little harm. To miss a change to it gives a stale result.
    words = _words(name)
    is_a_setting = "KEY" in words and not (_is_named_a_secret(words) or _RANDOM.search(value))
    for secret in sorted(secrets_in("" if is_a_setting else name, value), key=len, reverse=True):
        value = value.replace(secret, MASK)
    return value


def spellings(secret: str) -> set[str]:
    """The ways to write a secret: as it is, in JSON once or twice, in a URL, and within base64."""
    data = secret.encode("utf-8", "surrogateescape")
    forms = {data.decode("utf-8", "replace"), quote(data), quote(data, safe=""), quote_plus(data)}
    for ascii_only in (True, False):
        once = json.dumps(data.decode("utf-8", "replace"), ensure_ascii=ascii_only)[1:-1]
        forms |= {once, once.replace("/", "\\/"), json.dumps(once, ensure_ascii=ascii_only)[1:-1]}
    for shift in range(3):
        # Only the characters that the secret's neighbours have no part in.
        own = slice((shift * 8 + 5) // 6, (shift + len(data)) * 8 // 6)
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            forms.add(encode(bytes(shift) + data).decode()[own])
    return forms


def _secret_parts(name: str, value: str) -> Iterator[str]:
    """The secrets within a URL, a list of headers, a connection string, a command line or JSON."""
    for start, end in keys_in(value):
        yield value[start:end]
    parts = _URL_PASSWORD.findall(value) + list(filter(_RANDOM.search, _URL_USER.findall(value)))
    if "webhook" in f"{name} {value}".lower():
        parts += filter(_RANDOM.search, _LONG_SEGMENT.findall(value))
    # Vendors name their headers freely, as in x-honeycomb-team.
    is_header_list = name.upper().endswith("HEADERS")
    for pair in _PAIR.finditer(value):
        given = _SCHEME.sub("", next(filter(None, pair.groups()[1:]), ""))
        is_named = pair[1].lower() in _PARAMETERS or _holds_secret(pair[1], given)
        if (is_named or (is_header_list and _RANDOM.search(given))) and not given.startswith(_NO_SECRET):
            parts.append(given)
    for part in parts:
        yield part
        yield from unquote(part).splitlines()


def _holds_secret(name: str, value: str) -> bool:
    words = _words(name)
    if not words or words == ["PWD"] or _ABOUT_A_SECRET.fullmatch(words[-1]):
        return False
    if not _is_named_a_secret(words) and (_DOUBTFUL_WORDS.isdisjoint(words) or _PLAIN_WORDS.fullmatch(value)):
        return False
    return not (value.startswith("/") and os.path.exists(value))


def _words(name: str) -> list[str]:
    return [word.upper() for word in _WORD.findall(name)]


def _is_named_a_secret(words: list[str]) -> bool:
    return any(map(_SECRET_WORD.fullmatch, words)) or ("KEY" in words and not _KEY_KINDS.isdisjoint(words))


def _is_long_enough(value: str) -> bool:
    """Whether it can be masked. Stand-ins such as "ollama" are words, whose masking would ruin evidence."""
    return len(value) >= 8 or (len(value) >= 6 and not value.isalpha() and not value.isdigit())


Span = tuple[int, int]

# Each pattern here starts with a literal, which is what lets a search pass quickly over other text.
_KEYS = [
    re.compile(shape, re.ASCII)
    for shape in (
        # OpenAI, Anthropic, OpenRouter, Langfuse, DeepSeek and others that follow OpenAI.
        r"sk-(?:(?:proj|svcacct|admin|None|ant|or|lf)-[\w-]{20,}|[A-Za-z0-9]{20,})",
        r"sk_(?:live|test)_[A-Za-z0-9]{20,}",
        r"rk_(?:live|test)_[A-Za-z0-9]{20,}",
        r"g(?:h[pousr]_[A-Za-z0-9]{30,}|ithub_pat_\w{40,}|lpat-[\w-]{20,}|sk_[A-Za-z0-9]{40,})",
        r"x(?:ox[abeprs]-[A-Za-z0-9-]{20,}|ai-[A-Za-z0-9]{40,})",
        r"A(?:Iza[\w-]{35,}|[KS]IA[A-Z0-9]{16,})",
        r"hf_[A-Za-z0-9]{30,}",
        r"npm_[A-Za-z0-9]{36,}",
        r"p(?:ypi-AgE[\w-]{50,}|plx-[A-Za-z0-9]{40,})",
        r"tvly-[\w-]{28,}",
        r"lsv2_(?:pt|sk)_\w{32,}",
        r"e2b_[0-9a-f]{40,}",
        r"ya29\.[\w-]{40,}",
    )
]
# What ends in a letter or a digit, yet is no part of the word that follows.
_ESCAPE = re.compile(r"(?:\\[nrt]|\\u[0-9a-fA-F]{4}|%[0-9a-fA-F]{2}|\[[0-9;]{0,9}m)\Z")
# Keys of one of these kinds share their start. The secret is the first group.
_FRAMED = [
    re.compile(shape, re.ASCII)
    for shape in (
        r"(eyJ[\w-]{8,300}+\.eyJ[\w-]{8,}+\.[\w-]{16,})",
        r"api(?<=[?&]api)[-_]?[kK]ey=([A-Za-z0-9]{8,}+)(?![\w.-])",
        r"hooks\.slack\.com/services/(T\w{8,12}/B\w{8,12}/\w{20,})",
    )
]
_PLAIN_URL_PASSWORD = re.compile(r"://[\w.%+-]*+:(?![$%]\D)([\w.~!*+=%$^&#-]{8,}+)@", re.ASCII)
_VALUE = r"""\ ?\\?["']?(?:[Bb]earer\ |Basic\ )?((?=[\w%+/.~-]{0,40}\d)[\w%+/.~-]{12,}+=*)"""
_ASSIGNED = [re.compile(sign + _VALUE, re.ASCII) for sign in "=:"]
_QUERY_NAME = re.compile(
    r"[?&;](?:api[-_]?key|(?:access_|auth_|private_)?token|(?:client_)?secret|password|sig"
    r"|x-amz-(?:signature|security-token))\Z",
    re.IGNORECASE,
)
_KEY_NAME = re.compile(
    r"""(?:(?i:api[-_]?key|secret_access_key|client_secret|authorization|accountkey)"""
    r"""|TOKEN|SECRET(?:_KEY)?|PASSWORD|[?&]key)\\?["']? ?\Z"""
)
_SWITCH = re.compile(r"[a-z][A-Z]|\d")
_PRIVATE_KEY = re.compile(r"PRIVATE KEY-----((?:(?!-----).){40,8000}+)", re.DOTALL)
# Past JSON's escapes, and the + that begins a line of a patch.
_BASE64_LINE = re.compile(r"\\.|([A-Za-z0-9/][A-Za-z0-9+/=]{15,})")
# Under this length, starting each search costs more than the searching.
_SHORT = 4096
_OUTLINE = re.sub(rb"[\w-]", b"w", bytes(range(256)))
_LONG_WORD = b"w" * 20
_AFTER_EQUALS = re.compile(rf"=(?:[A-Za-z0-9]{{8}}|{_VALUE})", re.ASCII)


def may_hold_keys(text: str) -> bool:
    """A quick test for `keys_in`.

    It is never false if that finds one, whatever stands around it, so it serves for serialised messages.
    """
    if len(text) < _SHORT and not _may_hold_any(text):
        return False
    return any(shape.search(text) for shape in _KEYS) or any(_by_context(text))


def _may_hold_any(text: str) -> bool:
    """A quicker test yet.

    Every shape has a long word, a value after "=" or ":", a URL's password, or one of two fixed parts.
    """
    outline = text.encode("latin-1", "replace").translate(_OUTLINE)
    if _LONG_WORD in outline or "eyJ" in text or "PRIVATE KEY" in text or "://" in text:
        return True
    return bool(("=" in text and _AFTER_EQUALS.search(text)) or (":" in text and _ASSIGNED[1].search(text)))


def keys_in(text: str) -> Iterator[Span]:
    """Where the text has something that is shaped like a key. In no order, and they may overlap."""
    yield from vendors_keys_in(text)
    yield from _by_context(text)


def vendors_keys_in(text: str) -> Iterator[Span]:
    """Where the text has a key that a vendor's prefix gives away."""
    for shape in _KEYS:
        for key in shape.finditer(text):
            start = key.start()
            before = text[start - 1 : start]
            is_in_word = before.isascii() and before.isalnum()
            if is_in_word and not _ESCAPE.search(text, max(0, start - 12), start):
                continue
            # Words such as "sk-admin-settings-and-permissions" are no key.
            if _SWITCH.search(key[0]) or not key[0].islower():
                yield key.span()


def _by_context(text: str) -> Iterator[Span]:
    for shape in _FRAMED:
        for found in shape.finditer(text):
            yield found.span(1)
    for found in _PLAIN_URL_PASSWORD.finditer(text):
        if _SWITCH.search(found[1]):
            yield found.span(1)
    for shape in _ASSIGNED:
        for found in shape.finditer(text):
            if _is_assigned_key(found[1], text[max(0, found.start() - 24) : found.start()]):
                yield found.span(1)
    for block in _PRIVATE_KEY.finditer(text):
        lines = [line.span(1) for line in _BASE64_LINE.finditer(text, *block.span(1)) if line[1]]
        if lines and lines[0][1] - lines[0][0] >= 40:
            yield from lines


def _is_assigned_key(value: str, before: str) -> bool:
    """Whether a value after "=" or ":" is a key.

    Outside a URL, the value must look random, since in code it may be the name of a variable.
    """
    if not any(map(str.isalpha, value)):
        return False
    if _QUERY_NAME.search(before):
        return True
    return len(value) >= 16 and bool(_KEY_NAME.search(before)) and len(_SWITCH.findall(value)) >= 5


# A long secret is known by this much of either end, so one that a preview cut short is masked too.
_ANCHOR = 20
# Right beside the ellipsis that a preview leaves where it cuts, this much is enough.
_STUMP = 6
ELLIPSIS = "…"


class Finder:
    """Finds the spellings that it was given, whole or cut short, and whatever is shaped like a key."""

    def __init__(self, ellipsis: str = ELLIPSIS) -> None:
        self._ellipsis = ellipsis
        self._heads: set[str] = set()
        self._tails: set[str] = set()
        # For each anchor: the spellings that it is a part of, and where in them.
        self._anchors: dict[str, list[tuple[str, int]]] = {}

    def add(self, spelling: str) -> None:
        for size in range(_STUMP, min(len(spelling), _ANCHOR)):
            self._heads.add(spelling[:size])
            self._tails.add(spelling[-size:])
        starts = {0, max(0, len(spelling) - _ANCHOR)}
        anchors = {spelling[start : start + _ANCHOR]: start for start in starts}
        # Replaced, not changed, since another thread may be masking.
        self._anchors = self._anchors | {
            anchor: [*self._anchors.get(anchor, ()), (spelling, start)] for anchor, start in anchors.items()
        }

    def finds(self, text: str) -> bool:
        """False only if `mask` would change nothing in this text, nor in any part of it."""
        if any(map(text.__contains__, self._anchors)) or may_hold_keys(text):
            return True
        return self._ellipsis in text and any(self._stumps(text))

    def mask(self, text: str) -> str:
        """The text with each secret masked, or the same object if it has none."""
        if not (spans := sorted([*self.spans(text), *self._stumps(text), *keys_in(text)])):
            return text
        parts, done = [], 0
        for start, end in spans:
            if start >= done:
                parts += [text[done:start], MASK]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def _stumps(self, text: str) -> Iterator[tuple[int, int]]:
        """The ends of secrets that were cut shorter than an anchor."""
        at = text.find(self._ellipsis) if self._heads else -1
        while at >= 0:
            after = at + len(self._ellipsis)
            for size in range(_STUMP, _ANCHOR):
                if size <= at and text[at - size : at] in self._heads:
                    yield at - size, at
                if after + size <= len(text) and text[after : after + size] in self._tails:
                    yield after, after + size
            at = text.find(self._ellipsis, after)

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where the text has a spelling, or a long enough start or end of one."""
        for anchor, places in self._anchors.items():
            at = text.find(anchor)
            while at >= 0:
                for spelling, offset in places:
                    yield _widest_match(text, spelling, at - offset, at, at + len(anchor))
                at = text.find(anchor, at + 1)


def _widest_match(text: str, spelling: str, origin: int, start: int, end: int) -> tuple[int, int]:
    """Widens start and end for as long as the text agrees with the spelling laid over it at origin."""
    if origin >= 0 and text.startswith(spelling, origin):
        return origin, origin + len(spelling)
    while start > max(origin, 0) and text[start - 1] == spelling[start - 1 - origin]:
        start -= 1
    while end < min(origin + len(spelling), len(text)) and text[end] == spelling[end - origin]:
        end += 1
    return start, end
