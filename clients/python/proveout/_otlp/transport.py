"""Delivers one export request to a collector, over HTTP or gRPC."""

import base64
import contextlib
import gzip
import json
import ssl
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

import grpc
import httpx
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from proveout._otlp.settings import Settings

_TRANSIENT_STATUSES = (429, 502, 503, 504)
_TRANSIENT_CODES = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "ABORTED", "CANCELLED")


class Undelivered(Exception):
    def __init__(self, reason: str, *, transient: bool, retry_after: float = 0.0) -> None:
        super().__init__(reason)
        self.transient = transient
        self.retry_after = retry_after


class Transport(Protocol):
    def send(self, request: ExportTraceServiceRequest, timeout: float) -> ExportTraceServiceResponse:
        """Raises Undelivered."""

    def close(self) -> None: ...


def open_transport(settings: Settings) -> Transport:
    return _OverGrpc(settings) if settings.protocol == "grpc" else _OverHttp(settings)


class _OverHttp:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._is_json = settings.protocol == "http/json"
        headers = {"content-type": "application/json" if self._is_json else "application/x-protobuf"}
        if settings.gzip:
            headers["content-encoding"] = "gzip"
        tls = (
            ssl.create_default_context(cafile=settings.certificate)
            if settings.certificate
            else httpx.create_ssl_context()
        )
        if settings.client_certificate:
            tls.load_cert_chain(settings.client_certificate, settings.client_key or None)
        # Redirects are not followed, so the headers go to the one configured host.
        self._client = httpx.Client(headers={**settings.headers, **headers}, verify=tls)

    def send(self, request: ExportTraceServiceRequest, timeout: float) -> ExportTraceServiceResponse:
        body = _as_json(request) if self._is_json else request.SerializeToString()
        content = gzip.compress(body, 1) if self._settings.gzip else body
        try:
            answer = self._client.post(self._settings.url, content=content, timeout=timeout)
        except httpx.HTTPError as error:
            raise Undelivered(f"{type(error).__name__}: {error}", transient=True) from None
        if not answer.is_success:
            wait = answer.headers.get("retry-after", "")
            raise Undelivered(
                f"HTTP {answer.status_code}",
                transient=answer.status_code in _TRANSIENT_STATUSES,
                retry_after=float(wait) if wait.isascii() and wait.isdecimal() else 0.0,
            )
        # Many backends answer a success with a body of their own.
        with contextlib.suppress(DecodeError, json_format.ParseError, UnicodeDecodeError):
            if self._is_json:
                return json_format.Parse(
                    answer.content, ExportTraceServiceResponse(), ignore_unknown_fields=True
                )
            return ExportTraceServiceResponse.FromString(answer.content)
        return ExportTraceServiceResponse()

    def close(self) -> None:
        self._client.close()


class _OverGrpc:
    def __init__(self, settings: Settings) -> None:
        self._metadata = tuple(settings.headers.items())
        url = urlsplit(settings.url)
        target = url.netloc.rpartition("@")[2]
        compression = grpc.Compression.Gzip if settings.gzip else None
        if url.scheme == "http":
            self._channel = grpc.insecure_channel(target, compression=compression)
        else:
            paths = (settings.certificate, settings.client_key, settings.client_certificate)
            tls = grpc.ssl_channel_credentials(*(Path(path).read_bytes() if path else None for path in paths))
            self._channel = grpc.secure_channel(target, tls, compression=compression)

    def send(self, request: ExportTraceServiceRequest, timeout: float) -> ExportTraceServiceResponse:
        export = self._channel.unary_unary(
            "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            ExportTraceServiceRequest.SerializeToString,
            ExportTraceServiceResponse.FromString,
        )
        try:
            response: ExportTraceServiceResponse = export(request, timeout=timeout, metadata=self._metadata)
        except grpc.RpcError as failure:
            code = failure.code().name
            raise Undelivered(f"gRPC {code}", transient=code in _TRANSIENT_CODES) from None
        return response

    def close(self) -> None:
        self._channel.close()


def _as_json(request: ExportTraceServiceRequest) -> bytes:
    """OTLP's JSON is protobuf's, but with enums as numbers and ids in hex."""
    document = json_format.MessageToDict(request, use_integers_for_enums=True)
    for span in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for key in ("traceId", "spanId"):
            span[key] = base64.b64decode(span[key]).hex()
    return json.dumps(document).encode()
