"""Posts a turn to a URL for `chat` and `http`, times the answer, and says what each failure means."""

import contextlib
import json
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import urlsplit

import httpx

from proveout_common.host.version import VERSION
from proveout_common.matching.previews import excerpt
from proveout_common.model_apis.rejections import Cause, classify
from proveout_common.model_apis.transport import ACCEPTED, open_transport, unpacked
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_, sentences
from proveout_protos.agents_pb2 import ChatOptions, HttpOptions
from proveout_protos.model_pb2 import (
    FAILURE_SCOPE_EVAL,
    FAILURE_SCOPE_EXPERIMENT,
    OWNER_INFRASTRUCTURE,
    Reply,
)
from proveout_protos.worker_pb2 import Send
from proveout_runner.attempt.agent import AgentContext

# Linux notes when a connection last carried data, however late this process gets round to reading it.
_KERNEL_KEEPS_TIME = sys.platform == "linux"
# In struct tcp_info: the milliseconds since data was last sent, and last received.
_AGES = struct.Struct("44xI4xI")

_T = TypeVar("_T")

_LARGEST_RESPONSE = 16 * 1024 * 1024
_MOST_REDIRECTS = 3
_TIMEOUT = httpx.Timeout(None, connect=10.0)


@dataclass(frozen=True)
class Response:
    status: int
    headers: httpx.Headers
    body: bytes
    # How long the server took.
    seconds: float


class Endpoint:
    """One URL that an attempt posts to. Its codes begin with "model" for `chat`, and "agent" for `http`."""

    def __init__(
        self, context: AgentContext, url: str, options: ChatOptions | HttpOptions, key_variable: str
    ) -> None:
        self._context = context
        self._url = url
        self._users_headers = dict(sorted(options.headers.items()))
        self._is_model = isinstance(options, ChatOptions)
        self._party = "model" if self._is_model else "agent"
        self._key_variable = key_variable
        # Some servers take a key in the query.
        self._address = url.partition("?")[0]
        # How long the server took over the last post.
        self.seconds = 0.0
        if not _KERNEL_KEEPS_TIME:
            context.prices.load()

    async def post(self, body: object, headers: Mapping[str, str], read: Callable[[Response], _T]) -> _T:
        """Posts `body` as JSON, and returns what `read` makes of a successful response.

        `read` raises ValueError if the response makes no sense. Every failure leaves as a classified Fault.
        """
        merged = httpx.Headers({"user-agent": f"proveout/{VERSION}", "content-type": "application/json"})
        merged.update({**ACCEPTED, **headers})
        merged.update(self._users_headers)
        try:
            response = await self.send(json.dumps(body).encode(), merged)
            self.seconds = response.seconds
            return self.read(response, read)
        except Fault as fault:
            raise await self._context.classified(fault) from None

    def read(self, response: Response, read: Callable[[Response], _T]) -> _T:
        """What `read` makes of a successful response. Raises Fault for any other."""
        if response.status >= 300:
            raise self.refusal(response)
        try:
            return read(response)
        except ValueError as error:
            message = N_("The reply from {address} cannot be read.").format(address=self._address)
            raise self._begun("reply-invalid", sentences(message, str(error))) from None

    def refusal(self, response: Response) -> Fault:
        """The fault for an error response: whether it is retried, or halts the experiment."""
        rejection = classify(response.status, response.headers, response.body)
        cause, wait = rejection.cause, rejection.retry_after
        message = N_("{address} answered with an error ({detail}).").format(
            address=self._address, detail=excerpt(rejection.detail, 0, 1000)
        )
        if cause is Cause.QUOTA:
            return self._halt("quota-exhausted", sentences(N_("The quota is used up."), message))
        # A deployed agent's 403 or 404 may be about this one message.
        if response.status == 401 or (self._is_model and cause is Cause.KEY):
            if not self._key_variable:
                advice = N_("Name the key's variable in api_key_env.")
            else:
                advice = N_("The key in {variable} was refused.").format(variable=self._key_variable)
            return self._halt("key-rejected", sentences(advice, message))
        if self._is_model and cause is Cause.MODEL:
            return self._halt("unknown", sentences(N_("Check the experiment's model and base_url."), message))
        if cause is Cause.RATE_LIMIT:
            return self._retry("rate-limited", message, "rate limit", wait)
        if cause is Cause.OVER_LIMIT:
            return self._failure("rate-limited", message)
        # A model's error is not billed, but a deployed agent's may have come after the work was done.
        is_turned_away = response.status == 503 and wait is not None
        if cause is Cause.TRANSIENT and (self._is_model or is_turned_away):
            return self._retry("error", message, "server error", wait)
        fault = self._failure("error", message)
        if cause is Cause.TRANSIENT or response.status >= 500:
            fault.error.owner = OWNER_INFRASTRUCTURE
        return fault

    async def send(self, content: bytes, headers: httpx.Headers) -> Response:
        """Sends one request, and follows its redirects.

        Each turn has a new connection: one that the server had closed meanwhile would fail the turn.
        """
        try:
            transport = open_transport(urlsplit(self._url), self._context.environ)
        except ValueError as error:
            message = N_(
                "{address} cannot be used ({error}). Check the URL, the proxy variables and SSL_CERT_FILE."
            ).format(address=self._address, error=error)
            raise self._halt("unreachable", message) from None
        url, timer = httpx.URL(self._url), _AnswerTimer()
        try:
            async with httpx.AsyncClient(transport=transport, timeout=_TIMEOUT, trust_env=False) as client:
                for _ in range(_MOST_REDIRECTS + 1):
                    async with client.stream(
                        "POST", url, content=content, headers=headers, extensions={"trace": timer.trace}
                    ) as response:
                        with timer.reading(response):
                            body = b"" if response.next_request else await self._body(response)
                        if response.next_request is None:
                            return Response(response.status_code, response.headers, body, timer.seconds)
                        url = self._redirected(url, response.next_request.url, response.status_code)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            message = N_("No connection could be made to {address}: {error}").format(
                address=self._address, error=_described(error)
            )
            raise self._retry("unreachable", message, "no connection") from None
        except (httpx.HTTPError, OSError) as error:
            message = N_("The connection to {address} broke before an answer came: {error}").format(
                address=self._address, error=_described(error)
            )
            raise self._failure("stream-broken", message) from None
        problem = N_("{address} keeps redirecting. Check the URL.")
        raise self._halt("redirected", problem.format(address=self._address))

    async def _body(self, response: httpx.Response) -> bytes:
        body = bytearray()
        try:
            async for chunk in unpacked(response):
                body += chunk
                if len(body) > _LARGEST_RESPONSE:
                    message = N_("The reply from {address} is larger than the limit of 16 MiB.").format(
                        address=self._address
                    )
                    raise self._begun("reply-too-large", message)
        except (httpx.HTTPError, OSError) as error:
            if response.is_success:
                message = N_("The reply from {address} broke off midway: {error}").format(
                    address=self._address, error=_described(error)
                )
                raise self._begun("stream-broken", message) from None
        return bytes(body)

    def _redirected(self, url: httpx.URL, target: httpx.URL, status: int) -> httpx.URL:
        """Where a redirect leads: only a 307 or 308 repeats the request, and the key is for one origin."""
        if status in (307, 308) and (target.scheme, target.netloc) == (url.scheme, url.netloc):
            return target
        place = excerpt(str(target.copy_with(query=None, userinfo=b"")), 0, 300)
        message = N_(
            "{address} redirects to {place} (HTTP {status}). If that is meant, give that URL."
        ).format(address=self._address, place=place, status=status)
        raise self._halt("redirected", message)

    def _failure(self, what: str, message: str) -> Fault:
        return Fault(f"{self._party}-{what}", message)

    def _begun(self, what: str, message: str) -> Fault:
        """A fault after the answer has begun. The turn is reported, so no classifier can have it retried."""
        self._context.report(Reply())
        return self._failure(what, message)

    def _halt(self, what: str, message: str) -> Fault:
        return Fault(f"{self._party}-{what}", message, scope=FAILURE_SCOPE_EXPERIMENT)

    def _retry(self, what: str, message: str, reason: str, wait: float | None = None) -> Fault:
        fault = Fault(f"{self._party}-{what}", message, retryable=True)
        fault.error.failure_class.reason = reason
        if wait is not None:
            fault.error.failure_class.retry_after = wait
        return fault


def refuse_files(send: Send, kind: str) -> None:
    if send.files:
        message = N_("{kind}(...) cannot be sent files. Put their text in the message.").format(kind=kind)
        raise Fault("files-unsupported", message, scope=FAILURE_SCOPE_EVAL)


class _AnswerTimer:
    """Times a server's answer: from the last byte of the request to the last of the response.

    Connecting is not timed: it is proveout's choice to make a new connection for each turn.
    """

    def __init__(self) -> None:
        # Over all the requests of one exchange, redirects included.
        self.seconds = 0.0
        self._sent_at = time.monotonic()

    async def trace(self, event: str, details: object) -> None:
        """Notes when the request is sent. It is httpx's `trace` extension."""
        if event.endswith("send_request_headers.started"):
            self._sent_at = time.monotonic()

    @contextlib.contextmanager
    def reading(self, response: httpx.Response) -> Iterator[None]:
        """Adds this response's time to `seconds`, once it has been read inside the block."""
        # A copy, since httpx may close its own socket at the last byte.
        with contextlib.ExitStack() as exits:
            copy = None
            with contextlib.suppress(OSError):
                own = response.extensions["network_stream"].get_extra_info("socket")
                copy = exits.enter_context(socket.fromfd(own.fileno(), socket.AF_INET, socket.SOCK_STREAM))
            yield
            seconds = _by_the_kernel(copy) if copy else None
        self.seconds += time.monotonic() - self._sent_at if seconds is None else seconds


def _by_the_kernel(connection: socket.socket) -> float | None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError, struct.error):
            sent, received = _AGES.unpack(
                connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _AGES.size)
            )
            # A kernel that does not keep these gives 0 for both.
            if sent and sent >= received:
                return float(sent - received) / 1000
    return None


def _described(error: Exception) -> str:
    return str(error) or type(error).__name__
