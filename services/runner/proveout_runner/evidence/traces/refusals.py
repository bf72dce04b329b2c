"""Why an export was refused. The exporter gets the status, and the user gets the message as a warning."""

from http import HTTPStatus

from proveout_common.text.i18n import N_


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
        N_(
            "A trace export is not valid OTLP, so its spans are missing: {problem}. "
            "Check the agent's exporter."
        ).format(problem=reason),
    )


def too_large(size: str) -> Refusal:
    return Refusal(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        "traces-too-large",
        N_(
            "An OTLP export holds {excess} and was refused, so spans may be missing. "
            "Export smaller batches, as with OTEL_BSP_MAX_EXPORT_BATCH_SIZE."
        ).format(excess=size),
    )


def full(room: int) -> Refusal:
    return Refusal(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        "traces-too-large",
        N_(
            "An attempt sent more than {limit} MiB of spans, so later ones are missing. "
            "Trace less, or shorten attributes with OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT."
        ).format(limit=room >> 20),
    )


def busy() -> Refusal:
    return Refusal(
        HTTPStatus.TOO_MANY_REQUESTS,
        "traces-busy",
        N_(
            "Too many trace exports were under way at once, so some were refused and spans may be missing. "
            "Share one exporter, and shut down those that are no longer used."
        ),
    )


def wrong_path(path: bytes) -> Refusal:
    message = N_("An export to {path} was refused. Over HTTP, send spans to /v1/traces under the endpoint.")
    return Refusal(HTTPStatus.NOT_FOUND, "traces-unsupported", message.format(path=_quoted(path)))


def wrong_method() -> Refusal:
    return Refusal(HTTPStatus.METHOD_NOT_ALLOWED, "traces-unsupported", "An OTLP receiver takes only POST.")


def wrong_type(content_type: bytes) -> Refusal:
    return Refusal(
        HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
        "traces-unsupported",
        N_(
            "A trace export of type {kind} was refused. "
            "Send application/x-protobuf or application/json over HTTP/1.1, or application/grpc over HTTP/2."
        ).format(kind=_quoted(content_type)),
    )


def wrong_compression(name: bytes) -> Refusal:
    return Refusal(
        HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
        "traces-unsupported",
        N_(
            "A trace export compressed with {encoding} was refused. Use gzip, deflate or no compression."
        ).format(encoding=_quoted(name)),
    )


def encrypted() -> Refusal:
    return Refusal(
        HTTPStatus.BAD_REQUEST,
        "traces-unsupported",
        N_(
            "An exporter tried TLS, which the trace receiver does not speak. "
            "Give it an endpoint that starts with http://, or set OTEL_EXPORTER_OTLP_INSECURE=true."
        ),
    )


def _quoted(text: bytes) -> str:
    return ascii(text[:100].decode("latin-1"))
