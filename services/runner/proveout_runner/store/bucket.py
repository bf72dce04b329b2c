"""Blobs in an S3-compatible bucket."""

import contextlib
import re
import ssl
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

import certifi
from obstore.exceptions import BaseError
from obstore.store import S3Store

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_runner.model.faults import unavailable
from proveout_runner.store.blobs import DIGEST, checked, not_found, pack, unpack

# obstore reads all of its settings from the process's environment. These may also be in a project's .env.
_SETTINGS = {
    "access_key_id": ("AWS_ACCESS_KEY_ID",),
    "secret_access_key": ("AWS_SECRET_ACCESS_KEY",),
    "session_token": ("AWS_SESSION_TOKEN",),
    "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
    "endpoint": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
}
# obstore does not sign a request again when it repeats it, and a signature lasts for five minutes.
_LONGEST_RETRY = 280.0
_BRIEF_RETRY = 5.0


class BucketBlobs:
    def __init__(self, url: str, environ: Mapping[str, str], outage_seconds: float) -> None:
        self._url = url
        with self._faults():
            self._brief = _client(url, environ, min(outage_seconds, _BRIEF_RETRY))
            # What is being stored has been paid for, and is worth waiting with.
            self._patient = _client(url, environ, min(outage_seconds, _LONGEST_RETRY))

    def check(self) -> None:
        """Fails unless the bucket can be written to."""
        with self._faults():
            self._brief.put("README", b"The blobs of a proveout store: zstd, named by SHA-256.\n")

    def put(self, digest: str, content: bytes) -> None:
        with self._faults():
            self._patient.put(checked(digest), pack(content))

    def get(self, digest: str) -> bytes:
        with self._faults():
            try:
                packed = bytes(self._brief.get(checked(digest)).bytes())
            except FileNotFoundError:
                raise not_found(digest) from None
        return unpack(digest, packed, f"{self._url}/{digest}")

    def sizes(self) -> Iterator[tuple[str, int]]:
        with self._faults():
            for page in self._brief.list(chunk_size=1000):
                yield from ((one["path"], one["size"]) for one in page if DIGEST.fullmatch(one["path"]))

    def delete(self, digest: str) -> None:
        with self._faults(), contextlib.suppress(FileNotFoundError):
            self._brief.delete(checked(digest))

    @contextlib.contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            # S3's whole answer may quote the request, with its session token.
            said = re.search(r"<Code>(\w+)</Code>", str(error))
            reason = said[1] if said else str(error).partition("\n")[0][:400].rstrip(" .:")
            message = N_(
                "The blobs at {url} cannot be reached: {reason}. Check that the bucket exists, "
                "and AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
            raise unavailable("store-failed", message.format(url=self._url, reason=reason)) from None


def bucket_settings(environ: Mapping[str, str]) -> dict[str, str]:
    settings = {
        key: environ[name].strip()
        for key, names in _SETTINGS.items()
        for name in reversed(names)
        if environ.get(name)
    }
    # obstore panics at what cannot go into a request.
    endpoint = settings.get("endpoint", "https://s3")
    if not re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[\w./-]*)?", endpoint, re.ASCII):
        raise Fault(
            "bad-config", N_("AWS_ENDPOINT_URL must be of the form https://host or http://host:port.")
        )
    for key, value in settings.items():
        if not re.fullmatch(r"[\w-]+" if key == "region" else r"[ -~]+", value, re.ASCII):
            message = N_("The value of {name} has a character that S3 does not take.")
            raise Fault("bad-config", message.format(name=_SETTINGS[key][0]))
    return settings


def _client(url: str, environ: Mapping[str, str], retry_seconds: float) -> S3Store:
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    settings: Any = bucket_settings(environ)
    options: Any = {"allow_http": settings.get("endpoint", "").startswith("http://"), "timeout": "120s"}
    # On a host that trusts no authority, such as a slim image, obstore cannot start, even for plain HTTP.
    if ssl.get_default_verify_paths().cafile is None:
        options["root_certificate"] = certifi.contents()
    return S3Store(
        bucket,
        prefix=prefix,
        config=settings,
        client_options=options,
        retry_config={
            "max_retries": 1000,
            "retry_timeout": timedelta(seconds=retry_seconds),
            "backoff": {
                "init_backoff": timedelta(seconds=0.1),
                "max_backoff": timedelta(seconds=2),
                "base": 2,
            },
        },
    )
