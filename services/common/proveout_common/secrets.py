"""Which values of an environment are secrets, and how each may be spelt in evidence."""

import base64
import json
import os
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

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
_SCHEME = re.compile(r"^(?:bearer|basic|token) +", re.IGNORECASE)


def secrets_in(name: str, value: str, *, is_key: bool = False) -> Iterator[str]:
    """The secrets that a variable holds. None has a line break, so masking keeps a patch's line counts."""
    for password in _URL_PASSWORD.findall(value):
        if _is_long_enough(password) and not _PLAIN_WORDS.fullmatch(password):
            yield password
    if is_key or _holds_secret(name, value):
        for line in _SCHEME.sub("", value.strip()).splitlines():
            if _is_long_enough(line := line.strip()) and not line.startswith("-----"):
                yield line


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


def _holds_secret(name: str, value: str) -> bool:
    words = [word.upper() for word in _WORD.findall(name)]
    if not words or words == ["PWD"] or _ABOUT_A_SECRET.fullmatch(words[-1]):
        return False
    certain = any(_SECRET_WORD.fullmatch(word) for word in words) or (
        not _KEY_KINDS.isdisjoint(words) and "KEY" in words
    )
    if not certain and (_DOUBTFUL_WORDS.isdisjoint(words) or _PLAIN_WORDS.fullmatch(value)):
        return False
    return not (value.startswith("/") and os.path.exists(value))


def _is_long_enough(value: str) -> bool:
    """Stand-ins such as "test" and "ollama" are ordinary words, and masking them would ruin the evidence."""
    return len(value) >= 8 or (len(value) >= 6 and not value.isalpha() and not value.isdigit())
