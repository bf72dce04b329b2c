"""What every sender of model requests does alike: describing one to the runner without its key, asking a
stream for its usage, decoding a body, and wording a refusal."""

import functools
import hashlib
import json
import re
import zlib
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from proveout_common.model_apis.message_lists import Fields
from proveout_protos.requests_pb2 import ModelRequest

_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "ocp-apim-subscription-key")
# A signature differs for each request, and the id before it does not.
_AWS_KEY_ID = re.compile(r"AWS4-\S+ Credential=([^/]+)/")
# Any other parameter or header may be a credential, whatever its name.
_PLAIN_PARAMETERS = frozenset({"alt", "api-version", "beta"})
_SHAPING_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta")
_SHAPING_PREFIXES = ("x-amzn-bedrock-",)
# Those of HTTP, signatures, SDKs and tracers. Any other may choose a proxy's model or prompt.
# An SDK's timeout counts, since an old answer may have taken longer.
_INERT_HEADERS = re.compile(
    r"accept(?:-encoding)?|content-(?:type|length|encoding)|connection|cookie|expect|transfer-encoding"
    r"|user-agent|proxy-.*|idempotency-key|x-(?:(?:ms-)?client-)?request-id|x-goog-api-client"
    r"|x-amz-(?:date|security-token|content-sha256)|amz-sdk-.*|x-stainless-(?!.*timeout).*"
    r"|trace(?:parent|state)|baggage|b3|x-b3-.*|x-datadog-.*|x-amzn-trace-id|(?:sentry|langsmith)-trace"
)
_RESPONSE_HEADERS = (
    *("content-type", "date", "retry-after", "x-ms-retry-after", "x-should-retry"),
    *("x-ratelimit-", "anthropic-ratelimit-", "x-amzn-errortype"),
)


def key_digest(key: str) -> str:
    """Tells a key from other keys. Empty for no key."""
    return hashlib.sha256(f"proveout:{key}".encode(errors="replace")).hexdigest()[:16] if key else ""


def key_in(header: str) -> str:
    """The key that a header's value holds. Of a signature for AWS, the id of its key."""
    header = header.strip()
    if signed := _AWS_KEY_ID.match(header):
        return signed[1]
    return header[7:].strip() if header[:7].lower() == "bearer " else header


def key_of(url: str, headers: Mapping[str, str]) -> str:
    """The key that a request carries. Empty if it has none."""
    return key_in(next(filter(None, map(headers.get, _KEY_HEADERS)), _without_secrets(url)[1]))


def describe_request(
    api: str, url: str, headers: Mapping[str, str], body: bytes, *, has_own_headers: bool = True
) -> ModelRequest:
    """A request as the runner is told of it, but for its id. The headers' names are in lower case.

    Without `has_own_headers`, any that are not known to change the answer are known not to.
    """
    (address, _, dropped), key = _without_secrets(url), key_of(url, headers)
    shaping = {
        name: _plain(value)
        for name, value in headers.items()
        if name in _SHAPING_HEADERS or name.startswith(_SHAPING_PREFIXES)
    }
    # The rest may change the answer too, but may be credentials.
    if has_own_headers and (others := sorted(one for one in headers.items() if _is_unknown(one[0]))):
        shaping["other-headers"] = key_digest(repr(others))
    if dropped:
        shaping["other-parameters"] = key_digest(dropped)
    return ModelRequest(api=api, url=address, key_digest=key_digest(key), body=body, headers=shaping)


@functools.lru_cache(maxsize=256)
def _is_unknown(header: str) -> bool:
    is_shaping = header in _SHAPING_HEADERS or header.startswith(_SHAPING_PREFIXES)
    return not (is_shaping or header in _KEY_HEADERS or _INERT_HEADERS.fullmatch(header))


def kept_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Those of a response that the runner is told of. The names are in lower case."""
    return {name: _plain(value) for name, value in headers.items() if name.startswith(_RESPONSE_HEADERS)}


def with_usage(api: str, fields: Fields) -> bytes | None:
    """The body of a Chat Completions stream that asks for no usage, changed to ask for it. Else None."""
    options = fields.get("stream_options") or {}
    if api != "chat" or not fields.get("stream") or not isinstance(options, dict):
        return None
    if options.get("include_usage"):
        return None
    asking = fields | {"stream_options": options | {"include_usage": True}}
    return json.dumps(asking, separators=(",", ":")).encode()


def refusal_body(api: str, message: str) -> bytes:
    """The body of an HTTP 400, from which that API's clients take the message."""
    if api == "converse":
        return json.dumps({"__type": "ValidationException", "message": message}).encode()
    if api == "gemini":
        return json.dumps({"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}).encode()
    error = {"type": "invalid_request_error", "message": message}
    return json.dumps({"type": "error", "error": error, "message": message}).encode()


class Decoder:
    """Undoes a Content-Encoding, a piece at a time."""

    def __init__(self, encoding: str) -> None:
        names = (name.strip() for name in reversed(encoding.lower().split(",")))
        self._names = [name for name in names if name not in ("", "identity")]
        self._steps: dict[int, Callable[[bytes], bytes]] = {}

    @property
    def is_known(self) -> bool:
        return all(name in ("gzip", "x-gzip", "deflate", "zstd", "br") for name in self._names)

    def decode(self, data: bytes) -> bytes:
        """Raises ValueError if the encoding is unknown, or the data is not in it."""
        for index, name in enumerate(self._names):
            if not data:
                break
            try:
                if index not in self._steps:
                    self._steps[index] = _decoding(name, data[0])
                data = self._steps[index](data)
            except Exception as error:
                # Each library has its own kind.
                raise ValueError(name) from error
        return data


def _decoding(name: str, first_byte: int) -> Callable[[bytes], bytes]:
    if name in ("gzip", "x-gzip", "deflate"):
        # Some servers send deflate without zlib's header.
        is_bare = name == "deflate" and first_byte & 0x0F != zlib.DEFLATED
        return _Members(lambda: zlib.decompressobj(-zlib.MAX_WBITS if is_bare else zlib.MAX_WBITS | 32))
    if name == "zstd":
        from proveout_common.host import zstd

        return _Members(zstd.ZstdDecompressor)
    if name != "br":
        raise LookupError(name)
    # A client asks for Brotli only if it has one of these.
    try:
        brotli = import_module("brotli")
    except ImportError:
        brotli = import_module("brotlicffi")
    process: Callable[[bytes], bytes] = brotli.Decompressor().process
    return process


class _Members:
    """Decompresses gzip's members or Zstandard's frames, of which a stream may have one for each event."""

    def __init__(self, begin: Callable[[], Any]) -> None:
        self._begin = begin
        self._member = begin()

    def __call__(self, data: bytes) -> bytes:
        plain = bytearray()
        while data:
            if self._member.eof:
                self._member = self._begin()
            plain += self._member.decompress(data)
            data = self._member.unused_data
        return bytes(plain)


@functools.lru_cache(256)
def _without_secrets(url: str) -> tuple[str, str, str]:
    """The URL with no user, password or unknown parameter, the key that it held, and those parameters."""
    parts = urlsplit(url)
    user, _, host = parts.netloc.rpartition("@")
    parameters = parse_qsl(parts.query, keep_blank_values=True)
    plain = [pair for pair in parameters if pair[0] in _PLAIN_PARAMETERS]
    others = [pair for pair in parameters if pair not in plain and pair[0] != "key"]
    address = parts._replace(netloc=host, query=urlencode(plain), fragment="").geturl()
    return _plain(address), dict(parameters).get("key") or user, urlencode(others)


def _plain(text: str) -> str:
    """Text that a proto can hold."""
    return text.encode(errors="replace").decode()
