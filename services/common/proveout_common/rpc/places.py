"""Where a store is: a folder, or a PostgreSQL database. A URL's password is never shown."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from proveout_common.text.i18n import N_

_OUTAGE_SECONDS = 300.0

_HOST = r"(?:\[[^\]@/]*\]|[^:@/?,\[\]]*)(?::\d*)?"
# As libpq reads it. Anything else may be a password whose "@" or "/" was not percent-encoded.
_URL = (
    rf"(?P<scheme>[\w+]+://)(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/]*))?@)?"
    rf"(?P<place>{_HOST}(?:,{_HOST})*(?:/[^@?]*)?)(?:\?(?P<query>\w+=[^&]*(?:&\w+=[^&]*)*)?)?"
)
_SECRET_PARAMETERS = ("password", "sslpassword", "oauth_client_secret")
_NO_FOLDER = r"://|^postgres(ql)?:|(^|\s)password\s*="
_BUCKET = r"s3://[A-Za-z0-9][\w.-]*(/(?!\.\.?(/|$))[\w.=-]+)*"


@dataclass(frozen=True)
class DatabasePlace:
    # Without its password.
    url: str
    # The connection parameters that were taken out of the URL.
    secrets: Mapping[str, str] = field(repr=False)
    # "s3://bucket/prefix". Empty means wherever the store has its blobs: for a new one, in the database.
    blobs: str
    # How long to go on trying when the database or the bucket stops answering.
    outage_seconds: float
    # For the PG* and AWS_* variables.
    environ: Mapping[str, str] = field(repr=False)

    def __str__(self) -> str:
        return self.url


StorePlace = Path | DatabasePlace


def store_place(text: str, base: Path, environ: Mapping[str, str], blobs: str = "") -> StorePlace:
    """Reads a value of --results. A folder is relative to `base`. PROVEOUT_BLOBS comes before `blobs`."""
    if not is_url(text):
        return (base / Path(text).expanduser()).resolve()
    text = text.strip()
    if not text.startswith(("postgresql://", "postgres://")):
        raise _fault(
            "store-unsupported",
            N_(
                "Results are kept in a folder, or at a URL such as postgresql://user@host/database. "
                "A bucket can hold only the blobs: name it in PROVEOUT_BLOBS."
            ),
        )
    parts = _split(text)
    if parts is None or not text.isprintable():
        raise _fault(
            "store-url-invalid",
            N_(
                "The store's URL is not of the form postgresql://user:password@host:port/database. "
                "In a password, write @ as %40 and / as %2F, or put it in PGPASSWORD."
            ),
        )
    blobs = (environ.get("PROVEOUT_BLOBS") or blobs).strip().rstrip("/")
    if blobs and not re.fullmatch(_BUCKET, blobs, re.ASCII):
        raise _fault(
            "store-url-invalid",
            N_(
                "The place for blobs is not of the form s3://bucket or s3://bucket/prefix. "
                "Its server goes in AWS_ENDPOINT_URL, "
                "and its keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ),
        )
    from proveout_common.rpc.variables import number

    outage = number(environ, "PROVEOUT_OUTAGE_SECONDS", _OUTAGE_SECONDS, least=1)
    return DatabasePlace(*parts, blobs, outage, environ)


def is_url(text: str) -> bool:
    """Whether it is a URL, even a mistyped one, so that no folder is ever named after a password."""
    return re.search(_NO_FOLDER, text) is not None


def without_password(word: str) -> str:
    """A command's argument, fit to be shown."""
    flag, text = re.findall(r"(?s)^(--[\w-]+=)?(.*)", word)[0]
    if not is_url(text):
        return word
    parts = _split(text.strip())
    return f"{flag}{parts[0] if parts else 'URL'}"


def _split(text: str) -> tuple[str, dict[str, str]] | None:
    """The URL without its secrets, and those."""
    match = re.fullmatch(_URL, text)
    if match is None:
        return None
    secrets = {"password": unquote(match["password"])} if match["password"] else {}
    kept = []
    for parameter in filter(None, (match["query"] or "").split("&")):
        name, _, value = parameter.partition("=")
        if name.lower() in _SECRET_PARAMETERS:
            secrets[name.lower()] = unquote(value)
        else:
            kept.append(parameter)
    user = f"{match['user']}@" if match["user"] else ""
    return f"{match['scheme']}{user}{match['place']}{'?' * bool(kept)}{'&'.join(kept)}", secrets


def _fault(code: str, message: str) -> Exception:
    # Fault brings in gRPC, which printing a command does not need.
    from proveout_common.rpc.faults import Fault

    return Fault(code, message)
