"""Finds keys in any text by their shape, or by what stands before them. No match holds a line break."""

import re
from collections.abc import Iterator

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
_URL_PASSWORD = re.compile(r"://[\w.%+-]*+:(?![$%]\D)([\w.~!*+=%$^&#-]{8,}+)@", re.ASCII)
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
    """Never false if `keys_in` finds one, whatever stands around it, so it serves for serialised messages."""
    if len(text) < _SHORT and not _may_hold_any(text):
        return False
    return any(shape.search(text) for shape in _KEYS) or any(_by_context(text))


def _may_hold_any(text: str) -> bool:
    """Every shape has a long word, a value after "=" or ":", a URL's password, or one of two fixed parts."""
    outline = text.encode("latin-1", "replace").translate(_OUTLINE)
    if _LONG_WORD in outline or "eyJ" in text or "PRIVATE KEY" in text or "://" in text:
        return True
    return bool(("=" in text and _AFTER_EQUALS.search(text)) or (":" in text and _ASSIGNED[1].search(text)))


def keys_in(text: str) -> Iterator[Span]:
    """In no order. They may overlap."""
    yield from vendors_keys_in(text)
    yield from _by_context(text)


def vendors_keys_in(text: str) -> Iterator[Span]:
    """Those that a vendor's prefix gives away."""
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
    for found in _URL_PASSWORD.finditer(text):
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
    """Outside a URL, the value must look random, since in code it may be the name of a variable."""
    if not any(map(str.isalpha, value)):
        return False
    if _QUERY_NAME.search(before):
        return True
    return len(value) >= 16 and bool(_KEY_NAME.search(before)) and len(_SWITCH.findall(value)) >= 5
