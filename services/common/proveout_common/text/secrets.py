"""Which values of an environment are secrets, and how each may be spelt in evidence."""

import base64
import json
import os
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus, unquote

from proveout_common.text.key_shapes import keys_in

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
    """As it is, escaped as JSON once or twice, quoted for a URL, and anywhere within base64."""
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
    """Of a URL, a list of headers, a connection string, a command line or JSON."""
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
    """Stand-ins such as "test" and "ollama" are ordinary words, and masking them would ruin the evidence."""
    return len(value) >= 8 or (len(value) >= 6 and not value.isalpha() and not value.isdigit())
