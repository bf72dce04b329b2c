"""Why an export was refused. The exporter gets the status, and the user gets the message as a warning."""

from http import HTTPStatus


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message


def malformed(reason: str) -> Refusal:
    return Refusal(
        HTTPStatus.BAD_REQUEST,
        "traces-malformed",
        f"A trace export is not valid OTLP, so its spans are missing: {reason}. Check the agent's exporter.",
    )


def too_large(size: str) -> Refusal:
    return Refusal(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        "traces-too-large",
        f"An OTLP export holds {size} and was refused, so spans may be missing. "
        "Export smaller batches, as with OTEL_BSP_MAX_EXPORT_BATCH_SIZE.",
    )


def full(room: int) -> Refusal:
    return Refusal(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        "traces-too-large",
        f"An attempt sent more than {room >> 20} MiB of spans, so later ones are missing. "
        "Trace less, or shorten attributes with OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT.",
    )


def busy() -> Refusal:
    return Refusal(
        HTTPStatus.TOO_MANY_REQUESTS,
        "traces-busy",
        "Too many trace exports were under way at once, so some were refused and spans may be missing. "
        "Share one exporter, and shut down those that are no longer used.",
    )


def wrong_path(path: bytes) -> Refusal:
    return Refusal(
        HTTPStatus.NOT_FOUND,
        "traces-unsupported",
        f"An export to {_quoted(path)} was refused. Over HTTP, send spans to /v1/traces under the endpoint.",
    )


def wrong_method() -> Refusal:
    return Refusal(HTTPStatus.METHOD_NOT_ALLOWED, "traces-unsupported", "An OTLP receiver takes only POST.")


def wrong_type(content_type: bytes) -> Refusal:
    return Refusal(
        HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
        "traces-unsupported",
        f"A trace export of type {_quoted(content_type)} was refused. Send application/x-protobuf or "
        "application/json over HTTP/1.1, or application/grpc over HTTP/2.",
    )


def wrong_compression(name: bytes) -> Refusal:
    return Refusal(
        HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
        "traces-unsupported",
        f"A trace export compressed with {_quoted(name)} was refused. Use gzip, deflate or no compression.",
    )


def encrypted() -> Refusal:
    return Refusal(
        HTTPStatus.BAD_REQUEST,
        "traces-unsupported",
        "An exporter tried TLS, which the trace receiver does not speak. "
        "Give it an endpoint that starts with http://, or set OTEL_EXPORTER_OTLP_INSECURE=true.",
    )


def _quoted(text: bytes) -> str:
    return ascii(text[:100].decode("latin-1"))
