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
from urllib.parse import parse_qsl, urlencode

from proveout_common.model_apis.upstream import Destination

LARGEST_REQUEST = 64 * 1024 * 1024

Headers = list[tuple[bytes, bytes]]

# The API that meters each, if any does.
_POSTS = {
    "/messages": "messages",
    "/messages/count_tokens": "",
    "/responses": "responses",
    "/responses/compact": "responses",
    "/responses/input_tokens": "",
    "/chat/completions": "chat",
}
_GETS = re.compile(r"/models(?:/[A-Za-z0-9][\w.:@-]{0,200})?", re.ASCII)
_PARAMETERS = frozenset({"beta", "client_version", "limit", "after_id", "before_id"})
_KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key")
_COPIED_HEADERS = re.compile(
    rb"accept|user-agent|idempotency-key|traceparent|originator|version|x-app|x-client-request-id"
    rb"|(?:session|conversation|thread)[-_]id|anthropic-(?:version|beta|dangerous-direct-browser-access)"
    rb"|openai-beta|x-(?:stainless|codex|openai|claude-code)-[\w-]+"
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
    # Empty if the endpoint is free.
    api: str


@dataclass(frozen=True)
class Payload:
    """A request's body, as it is forwarded and metered."""

    body: bytes
    model: str = ""
    streamed: bool = False
    # The agent's own body, if `body` asks for usage that it did not.
    as_sent: bytes | None = None


def admit(
    method: str, target: str, headers: Iterable[tuple[bytes, bytes]], token: str, destination: Destination
) -> Route:
    """Routes a request, or raises Refusal. `headers` have names in lower case."""
    path, _, query = target.partition("?")
    endpoint = path.removeprefix("/v1")
    if not (endpoint in _POSTS if method == "POST" else method == "GET" and _GETS.fullmatch(endpoint)):
        raise Refusal(404, "Only the model's endpoints are forwarded.")
    headers = list(headers)
    names = {name for name, _ in headers}
    if b"upgrade" in names and b"sec-websocket-key" in names:
        raise Refusal(426, "WebSockets are not forwarded. Use HTTP.")
    carriers = {name for name, value in headers if name in _KEY_HEADERS and _is_token(value, token)}
    if not carriers:
        raise Refusal(401, "The request does not have this attempt's token as its API key.")
    copied = [(name, value) for name, value in headers if _COPIED_HEADERS.fullmatch(name)]
    if key := destination.key.encode():
        copied += [(name, b"Bearer " + key if name == b"authorization" else key) for name in sorted(carriers)]
    if method == "POST":
        copied.append((b"content-type", b"application/json"))
    kept = urlencode([(name, value) for name, value in parse_qsl(query) if name in _PARAMETERS])
    anthropic = endpoint.startswith("/messages") or (method == "GET" and b"anthropic-version" in names)
    return Route(
        method, destination.url(endpoint, kept, anthropic=anthropic), copied, _POSTS.get(endpoint, "")
    )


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
    model, streamed = request.get("model"), bool(request.get("stream"))
    model = model[:200].encode("utf-8", "replace").decode() if isinstance(model, str) else ""
    options = request.get("stream_options") or {}
    if route.api == "chat" and streamed and isinstance(options, dict) and not options.get("include_usage"):
        request["stream_options"] = options | {"include_usage": True}
        return Payload(json.dumps(request, separators=(",", ":")).encode(), model, streamed, as_sent=body)
    return Payload(body, model, streamed)


def too_large() -> Refusal:
    return Refusal(413, "A request may have 64 MiB, and those under way 256 MiB together.")


def _is_token(value: bytes, token: str) -> bool:
    given = value[7:].strip() if value[:7].lower() == b"bearer " else value
    return hmac.compare_digest(given, token.encode())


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
