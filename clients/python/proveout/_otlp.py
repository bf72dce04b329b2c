"""Sends attempts to a collector through OpenTelemetry's exporters. It needs the extra `otlp`.

The exporters connect, encode, compress and retry. This module adds what the reporter promises beyond that:
settings read as the specification has them, spans that outlast an outage, and a count of those that were
lost. It makes no tracer provider, so the user's own is left as it is.
"""

import base64
import contextlib
import gzip
import hashlib
import itertools
import json
import logging
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import grpc
import requests
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry import context
from opentelemetry.exporter.otlp.proto import http
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode

from proveout._json.values import Line
from proveout._sdk.wire import wire_text
from proveout_common.host.version import VERSION
from proveout_common.rpc.addresses import split_web_url
from proveout_common.text.i18n import N_

_BATCH = 256
_MOST_WAITING = 32 * _BATCH
_TRIES = 3
# Attempts that end within this long of a batch wait for the next one.
_INTERVAL = 2.0
# How long a collector that could not be reached is left alone, so that it holds up no other reporter.
_PAUSE = 30.0
# The runner gives up on a reporter that is silent for 30 s.
_TIME_TO_SEND = 28.0
_LONGEST_TIMEOUT = 20.0

_TRANSIENT_STATUSES = (429, 502, 503, 504)
_TRANSIENT_CODES = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "ABORTED", "CANCELLED")
_LOGGERS = (
    "opentelemetry.exporter.otlp.proto.grpc.exporter",
    "opentelemetry.exporter.otlp.proto.http.trace_exporter",
    "opentelemetry.util.re",
)

_PATH = "/v1/traces"
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[ -~]*")

_SCOPE = InstrumentationScope("proveout", VERSION)
# Keeps a batch under the 4 MiB that collectors take by default.
_LONGEST_TEXT = 2000
_LARGEST_INT = 2**63 - 1


class ExportError(Exception):
    """Some attempts did not reach the collector."""


class Sender:
    """Sends attempts in batches. It blocks its caller while it sends, and has no thread of its own.

    The SDK's batch processor would drop a batch that fails, and tell nobody.
    """

    def __init__(self, settings: "Settings") -> None:
        self._settings = settings
        self._delivery = _Delivery()
        self._resource = Resource({"service.name": "proveout"}).merge(OTELResourceDetector().detect())
        kind = _WatchedGrpcExporter if settings.protocol == "grpc" else _http_exporter
        with _unobserved():
            self._exporter: SpanExporter = kind(settings, self._delivery)
        self._waiting: deque[ReadableSpan] = deque()
        self._due = self._paused_until = 0.0
        self._lost = 0
        self._reason = ""

    def add(self, attempt: Line) -> None:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(_span(attempt, self._resource))
        else:
            self._lost += 1
        now = time.monotonic()
        if now >= self._paused_until and (now >= self._due or len(self._waiting) >= _BATCH):
            self._send_waiting()

    def finish(self) -> None:
        """Sends what is left. Raises ExportError if any attempt was not delivered."""
        try:
            self._send_waiting()
        finally:
            self._exporter.shutdown()
        if lost := self._lost + len(self._waiting):
            raise ExportError(
                N_("Attempts that did not reach {address}: {count} ({reason}).").format(
                    address=self._settings.place, count=f"{lost:,}", reason=self._reason
                )
            )

    def _send_waiting(self) -> None:
        last_start = time.monotonic() + _TIME_TO_SEND - self._settings.timeout
        delivery = self._delivery
        while self._waiting and time.monotonic() < last_start:
            batch = list(itertools.islice(self._waiting, _BATCH))
            delivery.begin(len(batch))
            with _unobserved(), contextlib.suppress(_GivenUp):
                self._exporter.export(batch)
            if delivery.missing:
                self._reason = delivery.reason
            if delivery.is_transient:
                self._paused_until = time.monotonic() + _PAUSE
                return
            self._lost += delivery.missing
            for _ in batch:
                self._waiting.popleft()
        if self._waiting:
            self._reason = "the collector was too slow"
        self._due = time.monotonic() + _INTERVAL


@contextlib.contextmanager
def _unobserved() -> Iterator[None]:
    """Keeps this thread's exporting out of the user's own traces, and out of logs, which may show a key."""
    thread = threading.get_ident()

    def is_of_another_thread(record: logging.LogRecord) -> bool:
        return threading.get_ident() != thread

    token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(is_of_another_thread)
    try:
        yield
    finally:
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(is_of_another_thread)
        context.detach(token)


class _GivenUp(Exception):
    """Stops the exporter from trying a batch again."""


class _Delivery:
    """What became of the batch that is being sent.

    An exporter says only whether it failed, and takes a redirect or a partial rejection for a success.
    """

    def begin(self, spans: int) -> None:
        self.missing = spans
        self.reason = "the batch could not be sent"
        self.is_transient = False
        self._tries = 0

    def answered(self, response: ExportTraceServiceResponse) -> None:
        rejection = response.partial_success
        self.missing = min(max(rejection.rejected_spans, 0), self.missing)
        self.reason = f"rejected: {rejection.error_message[:300] or 'no reason given'}"
        self.is_transient = False

    def failed(self, reason: str, *, is_transient: bool) -> None:
        self.reason, self.is_transient = reason, is_transient
        self._tries += 1
        if not is_transient or self._tries == _TRIES:
            raise _GivenUp


def _http_exporter(settings: "Settings", delivery: _Delivery) -> SpanExporter:
    return HttpExporter(
        settings.url,
        headers=dict(settings.headers),
        timeout=settings.timeout,
        compression=http.Compression.Gzip if settings.gzip else http.Compression.NoCompression,
        session=_WatchedSession(settings, delivery),
    )


class _WatchedSession(requests.Session):
    """Tells the delivery of each answer over HTTP. For `http/json`, it also turns the body into JSON."""

    def __init__(self, settings: "Settings", delivery: _Delivery) -> None:
        super().__init__()
        self._is_json = settings.protocol == "http/json"
        self._is_gzipped = settings.gzip
        self._delivery = delivery
        # Without an `auth`, requests would send a login from ~/.netrc in place of the configured header.
        login = requests.utils.get_auth_from_url(settings.url)
        self.auth = login if any(login) else lambda request: request
        self._authorities = settings.authorities

    def request(self, method: str, url: str, **options: Any) -> requests.Response:  # type: ignore[override]
        if self._is_json:
            body = options["data"]
            body = gzip.compress(_as_json(gzip.decompress(body))) if self._is_gzipped else _as_json(body)
            headers = options.get("headers") or {}
            options |= {"data": body, "headers": headers | {"content-type": "application/json"}}
        # The headers go to the one configured host, and its certificate comes before REQUESTS_CA_BUNDLE.
        options |= {"verify": self._authorities or True, "allow_redirects": False}
        try:
            answer = super().request(method, url, **options)
        except OSError as error:
            # A message of `requests` has the URL's query, which may hold a key.
            is_of_requests = isinstance(error, requests.RequestException)
            self._delivery.failed(type(error).__name__ if is_of_requests else str(error), is_transient=True)
            if is_of_requests:
                raise
            # Older exporters catch no other kind.
            raise requests.RequestException(str(error)) from error
        if answer.status_code // 100 == 2:
            self._delivery.answered(self._response(answer.content))
        else:
            is_transient = answer.status_code in _TRANSIENT_STATUSES
            self._delivery.failed(f"HTTP {answer.status_code}", is_transient=is_transient)
        return answer

    def _response(self, body: bytes) -> ExportTraceServiceResponse:
        # Many backends answer a success with a body of their own.
        with contextlib.suppress(DecodeError, json_format.ParseError, UnicodeDecodeError):
            if self._is_json:
                return json_format.Parse(body, ExportTraceServiceResponse(), ignore_unknown_fields=True)
            return ExportTraceServiceResponse.FromString(body)
        return ExportTraceServiceResponse()


def _as_json(request: bytes) -> bytes:
    """OTLP's JSON is protobuf's, but with enums as numbers and ids in hex."""
    message = ExportTraceServiceRequest.FromString(request)
    document = json_format.MessageToDict(message, use_integers_for_enums=True)
    for span in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for key in ("traceId", "spanId"):
            span[key] = base64.b64decode(span[key]).hex()
    return json.dumps(document).encode()


class _WatchedGrpcExporter(GrpcExporter, grpc.UnaryUnaryClientInterceptor):
    """Tells the delivery of each answer over gRPC."""

    _channel: Any
    _client: Any
    _stub: Any

    def __init__(self, settings: "Settings", delivery: _Delivery) -> None:
        self._delivery = delivery
        is_plain = urlsplit(settings.url).scheme == "http"
        pems = (Path(path).read_bytes() if path else None for path in settings.tls_files)
        super().__init__(
            settings.place,
            insecure=is_plain,
            credentials=None if is_plain else grpc.ssl_channel_credentials(*pems),
            headers=dict(settings.headers),
            timeout=settings.timeout,
            compression=grpc.Compression.Gzip if settings.gzip else grpc.Compression.NoCompression,
        )

    def _initialize_channel_and_stub(self) -> None:
        # The exporter takes no interceptor, so this is the one way to see its answers.
        super()._initialize_channel_and_stub()  # type: ignore[no-untyped-call]
        self._client = self._stub(grpc.intercept_channel(self._channel, self))

    def intercept_unary_unary(self, continuation: Callable[..., Any], details: Any, request: Any) -> Any:
        call = continuation(details, request)
        if (code := call.code().name) == "OK":
            self._delivery.answered(call.result())
        else:
            self._delivery.failed(f"gRPC {code}", is_transient=code in _TRANSIENT_CODES)
        return call


@dataclass(frozen=True)
class Settings:
    protocol: str
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    timeout: float
    gzip: bool
    # The certificate authority, the client's key and the client's certificate.
    tls_files: tuple[str, ...]
    # The file or folder of those that HTTPS trusts. requests itself does not read OpenSSL's variables.
    authorities: str

    @property
    def place(self) -> str:
        """The URL without the parts that may hold a secret."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def read_settings(
    environ: Mapping[str, str], endpoint: str | None, headers: Mapping[str, str], protocol: str | None
) -> Settings:
    """Joins the reporter's arguments to the standard variables, or raises a ValueError that shows no secret.

    Left to themselves, the exporters take the timeout for seconds, and go on past a value that is wrong.
    """

    def variable(name: str) -> str:
        return (
            environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
        ).strip()

    protocol = protocol or variable("PROTOCOL").lower() or "http/protobuf"
    if protocol not in ("http/protobuf", "http/json", "grpc"):
        message = N_("The OTLP protocol must be one of {choices}, not {given}.")
        raise ValueError(message.format(choices="http/protobuf, http/json, grpc", given=repr(protocol)))
    compression = variable("COMPRESSION").lower() or "none"
    if compression not in ("gzip", "none"):
        message = N_("OTEL_EXPORTER_OTLP_COMPRESSION must be gzip or none, not {given}.")
        raise ValueError(message.format(given=repr(compression)))
    if protocol == "grpc":
        url = endpoint or variable("ENDPOINT") or "http://localhost:4317"
        if "://" not in url:
            url = f"{'http' if variable('INSECURE').lower() == 'true' else 'https'}://{url}"
    elif endpoint or not (url := environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip()):
        base = urlsplit(_checked_url(endpoint or variable("ENDPOINT") or "http://localhost:4318"))
        url = base._replace(path=base.path.rstrip("/").removesuffix(_PATH) + _PATH).geturl()
    return Settings(
        protocol=protocol,
        url=_checked_url(url),
        headers=_headers(variable("HEADERS"), headers),
        timeout=_timeout(variable("TIMEOUT") or "10000"),
        gzip=compression == "gzip",
        tls_files=tuple(map(variable, ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE"))),
        authorities=variable("CERTIFICATE")
        or environ.get("SSL_CERT_FILE")
        or environ.get("SSL_CERT_DIR", ""),
    )


def _checked_url(url: str) -> str:
    if split_web_url(url):
        return url
    raise ValueError(N_("The OTLP endpoint must be a URL such as https://collector.example:4318."))


def _headers(variable: str, given: Mapping[str, str]) -> dict[str, str]:
    entries = [entry.partition("=") for entry in variable.split(",") if entry.strip()]
    if not all(name.strip() and equals for name, equals, _ in entries):
        raise ValueError("OTEL_EXPORTER_OTLP_HEADERS must be a list such as name=value,other=value.")
    pairs = [*((unquote(name.strip()), unquote(value)) for name, _, value in entries), *given.items()]
    for name, value in pairs:
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError(N_("The name of an OTLP header has a character that HTTP does not allow."))
        if not _HEADER_VALUE.fullmatch(value.strip()):
            message = N_("The value of the OTLP header {name} must be printable ASCII on one line.")
            raise ValueError(message.format(name=name))
    return {name.lower(): value.strip() for name, value in pairs}


def _timeout(milliseconds: str) -> float:
    if not re.fullmatch(r"[0-9]{1,12}", milliseconds):
        message = N_("OTEL_EXPORTER_OTLP_TIMEOUT must be whole milliseconds, not {given}.")
        raise ValueError(message.format(given=repr(milliseconds)))
    return min(int(milliseconds) / 1000, _LONGEST_TIMEOUT) or _LONGEST_TIMEOUT


def _span(attempt: Line, resource: Resource) -> ReadableSpan:
    """An attempt as the root of a trace, in the names of OpenTelemetry's GenAI conventions where it has them.

    Its ids come from the attempt, so sending it twice makes one trace.
    """
    digest = hashlib.sha256(f"{attempt['run']} {attempt['locator']}".encode()).digest()
    start = int(attempt["started_at"] * 1e9)
    end = start + int((attempt["duration"] or 0) * 1e9)
    # A failed attempt is about the agent. Only one that errored went wrong as an operation.
    error = attempt["verdict"] == "errored" and attempt["error"]
    return ReadableSpan(
        attempt["eval"],
        SpanContext(int.from_bytes(digest[:16]), int.from_bytes(digest[16:24]), is_remote=False),
        resource=resource,
        attributes=_attributes(_facts(attempt)),
        events=[Event("gen_ai.evaluation.result", _attributes(one), end) for one in _results(attempt)],
        status=Status(StatusCode.ERROR, error["message"][:_LONGEST_TEXT]) if error else Status(),
        start_time=start,
        end_time=end,
        instrumentation_scope=_SCOPE,
    )


def _facts(attempt: Line) -> dict[str, object]:
    usage, error = attempt["usage"], attempt["error"] or {}
    inputs = [usage[name] for name in ("input", "cache_read", "cache_write") if usage[name] is not None]
    own = ("experiment", "eval", "attempt", "locator", "run", "verdict", "reused", "score", "skip_reason")
    return {
        **{f"proveout.{name}": attempt[name] for name in (*own, "cost", "cost_is_partial", "judge_cost")},
        **{f"proveout.scores.{name}": value for name, value in attempt["scores"].items()},
        "proveout.error.phase": error.get("phase"),
        "error.type": error.get("code"),
        "gen_ai.agent.version": attempt["agent_version"],
        "gen_ai.request.model": attempt["model"],
        # The conventions count cached tokens among the input.
        "gen_ai.usage.input_tokens": sum(inputs) if inputs else None,
        "gen_ai.usage.cache_read.input_tokens": usage["cache_read"],
        "gen_ai.usage.cache_creation.input_tokens": usage["cache_write"],
        "gen_ai.usage.output_tokens": usage["output"],
    }


def _results(attempt: Line) -> Iterable[dict[str, object]]:
    check = attempt["failed_check"]
    yield {
        "gen_ai.evaluation.name": "verdict",
        "gen_ai.evaluation.score.label": attempt["verdict"],
        "gen_ai.evaluation.score.value": {"passed": 1.0, "failed": 0.0}.get(attempt["verdict"]),
        "gen_ai.evaluation.explanation": check
        and f"{check['name']}: expected {check['expected']}; seen {check['seen']}",
    }
    for name, value in (("score", attempt["score"]), *attempt["scores"].items()):
        if value is not None:
            yield {"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": value}


def _attributes(values: Mapping[str, object]) -> dict[str, str | float]:
    """The values that are known, cut to what the wire can hold."""
    return {wire_text(key): _fitted(value) for key, value in values.items() if value is not None}


def _fitted(value: object) -> str | float:
    if isinstance(value, int):
        return min(value, _LARGEST_INT)
    return value if isinstance(value, float) else wire_text(str(value)[:_LONGEST_TEXT])
