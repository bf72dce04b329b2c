"""Which requests may pass, and what of them does.

Nothing that a sandbox sends chooses the upstream's host or path: the URL is built anew from a fixed
list of endpoints, and only known headers and parameters are copied, since some proxies route by them.
"""

import hmac
import io
import json
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode

from proveout_common.model_apis.formats.paths import recognise
from proveout_common.model_apis.sending import key_in, with_usage
from proveout_common.model_apis.upstream import Destination

LARGEST_REQUEST = 64 * 1024 * 1024

Headers = list[tuple[bytes, bytes]]


class _Own(NamedTuple):
    """The endpoints that pass only to their own vendor. `name` is a model's or a deployment's."""

    posts: re.Pattern[str]
    parameter: str = ""


_NAME = r"(?P<name>[A-Za-z0-9][\w.-]{0,200})"
_OWN = {
    "azure": _Own(
        re.compile(
            rf"/openai(?:/v1|/deployments/{_NAME})?/(?:chat/completions|embeddings|responses(?:/compact)?)",
            re.ASCII,
        ),
        "api-version",
    ),
    "gemini": _Own(
        re.compile(
            rf"/v1(?:alpha|beta)?/models/{_NAME}"
            r":(?:generateContent|streamGenerateContent|embedContent|batchEmbedContents|countTokens)",
            re.ASCII,
        ),
        "alt",
    ),
    # A model may be named by its ARN, which has a slash.
    "bedrock": _Own(
        re.compile(
            r"/model/(?P<name>[A-Za-z0-9][\w.:-]{0,500}|arn:[\w:-]{1,500}/[\w.:-]{1,500})"
            r"/(?:converse|converse-stream|count-tokens)",
            re.ASCII,
        )
    ),
}
_POSTS = (
    *("/messages", "/messages/count_tokens", "/chat/completions", "/embeddings"),
    *("/responses", "/responses/compact", "/responses/input_tokens"),
)
_GETS = re.compile(r"/models(?:/[A-Za-z0-9][\w.:@-]{0,200})?", re.ASCII)
_PARAMETERS = frozenset({"beta", "client_version", "limit", "after_id", "before_id"})
_KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")
_COPIED_HEADERS = re.compile(
    rb"accept|user-agent|idempotency-key|traceparent|originator|version|x-app|x-client-request-id"
    rb"|(?:session|conversation|thread)[-_]id|openai-beta|x-goog-api-client"
    rb"|anthropic-(?:version|beta|workspace-id|dangerous-direct-browser-access)"
    rb"|x-(?:stainless|codex|openai|claude-code)-[\w-]+"
)


class Refusal(Exception):
    """The gateway answers a request itself. The words are for the agent, and for the attempt's log."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Route:
    """The upstream path and API of a request that may pass."""

    method: str
    url: str
    headers: Headers
    # The headers in which the agent sent its token, and which are to have the key.
    carriers: list[str]
    # Its wire format. Empty if the endpoint is free.
    api: str


@dataclass(frozen=True)
class Payload:
    """A request's body, decompressed."""

    body: bytes
    # The same, but that it asks for the usage which the agent did not.
    asking_usage: bytes | None = None


def admit(
    method: str, target: str, headers: Iterable[tuple[bytes, bytes]], token: str, destination: Destination
) -> Route:
    """Routes a request, or raises Refusal. `headers` have names in lower case."""
    path, _, query = target.partition("?")
    headers, parameters = list(headers), parse_qsl(query)
    names = {name for name, _ in headers}
    url = _url(method, path, parameters, destination, is_anthropics=b"anthropic-version" in names)
    if b"upgrade" in names and b"sec-websocket-key" in names:
        raise Refusal(426, "WebSockets are not forwarded. Use HTTP.")
    # Google's older clients put their key in the query.
    given = [*headers, *((b"x-goog-api-key", value.encode()) for name, value in parameters if name == "key")]
    carriers = {name.decode() for name, value in given if name in _KEY_HEADERS and _is_token(value, token)}
    if not carriers:
        raise Refusal(401, "The request does not have this attempt's token as its API key.")
    copied = [(name, value) for name, value in headers if _COPIED_HEADERS.fullmatch(name)]
    if method == "POST":
        copied.append((b"content-type", b"application/json"))
    return Route(method, url, copied, sorted(carriers), recognise(method, url))


def _url(
    method: str,
    path: str,
    parameters: list[tuple[str, str]],
    destination: Destination,
    *,
    is_anthropics: bool,
) -> str:
    own = _OWN.get(destination.vendor.name) if destination.vendor else None
    if (
        own
        and method == "POST"
        and ".." not in unquote(path)
        and (found := own.posts.fullmatch(unquote(path)))
    ):
        name = quote(found["name"] or "", safe="")
        path = found[0][: found.start("name")] + name + found[0][found.end("name") :] if name else found[0]
        return destination.own_url(path, urlencode([pair for pair in parameters if pair[0] == own.parameter]))
    endpoint = path.removeprefix("/v1")
    if not (endpoint in _POSTS if method == "POST" else method == "GET" and _GETS.fullmatch(endpoint)):
        raise Refusal(404, "Only the model's endpoints are forwarded.")
    kept = urlencode([pair for pair in parameters if pair[0] in _PARAMETERS])
    anthropic = endpoint.startswith("/messages") or (method == "GET" and is_anthropics)
    return destination.url(endpoint, kept, anthropic=anthropic)


def read_payload(route: Route, body: bytes, encoding: str) -> Payload:
    if route.method != "POST":
        return Payload(b"")
    body = _decompress(body, encoding.strip().lower())
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise Refusal(400, "The request's body is not a JSON object.")
    if request.get("background"):
        raise Refusal(400, "A background response cannot be metered, so it is not forwarded.")
    return Payload(body, with_usage(route.api, request))


def too_large() -> Refusal:
    return Refusal(413, "A request may have 64 MiB, and those under way 256 MiB together.")


def _is_token(value: bytes, token: str) -> bool:
    return hmac.compare_digest(key_in(value.decode("latin-1")).encode(), token.encode())


def _decompress(body: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return body
    from proveout_common.host import zstd

    try:
        if encoding in ("gzip", "deflate"):
            plain = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, LARGEST_REQUEST + 1)
        elif encoding == "zstd":
            plain = zstd.ZstdFile(io.BytesIO(body)).read(LARGEST_REQUEST + 1)
        else:
            raise Refusal(415, "A request may be compressed with gzip, deflate or zstd.")
    except (zlib.error, zstd.ZstdError, EOFError):
        raise Refusal(400, f"The request's body is not valid {encoding}.") from None
    if len(plain) > LARGEST_REQUEST:
        raise too_large()
    return plain
