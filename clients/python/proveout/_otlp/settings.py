"""Where and how to export, from the reporter's arguments and OpenTelemetry's standard variables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

PROTOCOLS = ("http/protobuf", "http/json", "grpc")

_PATH = "/v1/traces"
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[ -~]*")
# The runner gives up on a reporter that is silent for 30 s.
_LONGEST_TIMEOUT = 20.0


@dataclass(frozen=True)
class Settings:
    protocol: str
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    timeout: float
    gzip: bool
    # Paths of PEM files.
    certificate: str
    client_certificate: str
    client_key: str
    resource: Mapping[str, str]

    @property
    def place(self) -> str:
        """The URL without the parts that may hold a secret."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def read_settings(
    environ: Mapping[str, str], endpoint: str | None, headers: Mapping[str, str], protocol: str | None
) -> Settings:
    """Raises ValueError, whose message shows no header's value."""

    def variable(name: str) -> str:
        return (
            environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
        ).strip()

    protocol = protocol or variable("PROTOCOL").lower() or PROTOCOLS[0]
    if protocol not in PROTOCOLS:
        raise ValueError(f"The OTLP protocol must be one of {', '.join(PROTOCOLS)}, not {protocol!r}.")
    compression = variable("COMPRESSION").lower() or "none"
    if compression not in ("gzip", "none"):
        raise ValueError(f"OTEL_EXPORTER_OTLP_COMPRESSION must be gzip or none, not {compression!r}.")
    if protocol == "grpc":
        url = endpoint or variable("ENDPOINT") or "http://localhost:4317"
        if "://" not in url:
            url = f"{'http' if variable('INSECURE').lower() == 'true' else 'https'}://{url}"
    else:
        url = _http_url(environ, endpoint)
    resource = {"service.name": "proveout"} | _pairs(
        "OTEL_RESOURCE_ATTRIBUTES", environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    )
    if service := environ.get("OTEL_SERVICE_NAME"):
        resource["service.name"] = service
    return Settings(
        protocol=protocol,
        url=_checked_url(url),
        headers=checked_headers(_pairs("OTEL_EXPORTER_OTLP_HEADERS", variable("HEADERS")))
        | checked_headers(headers),
        timeout=_timeout(variable("TIMEOUT")),
        gzip=compression == "gzip",
        certificate=variable("CERTIFICATE"),
        client_certificate=variable("CLIENT_CERTIFICATE"),
        client_key=variable("CLIENT_KEY"),
        resource=resource,
    )


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError("The name of an OTLP header has a character that HTTP does not allow.")
        if not _HEADER_VALUE.fullmatch(value.strip()):
            raise ValueError(f"The value of the OTLP header {name} must be printable ASCII on one line.")
    return {name.lower(): value.strip() for name, value in headers.items()}


def _http_url(environ: Mapping[str, str], endpoint: str | None) -> str:
    if not endpoint and (whole := environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip()):
        return whole
    base = endpoint or environ.get("OTEL_EXPORTER_OTLP_ENDPOINT", "").strip() or "http://localhost:4318"
    parts = urlsplit(_checked_url(base))
    return parts._replace(path=parts.path.rstrip("/").removesuffix(_PATH) + _PATH).geturl()


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise ValueError("The OTLP endpoint must be a URL such as https://collector.example:4318.")


def _pairs(variable: str, text: str) -> dict[str, str]:
    pairs = [entry.partition("=") for entry in text.split(",") if entry.strip()]
    if not all(name.strip() and equals for name, equals, _ in pairs):
        raise ValueError(f"{variable} must be a list such as name=value,other=value.")
    return {unquote(name.strip()): unquote(value.strip()) for name, _, value in pairs}


def _timeout(milliseconds: str) -> float:
    if not milliseconds:
        return 10.0
    if not re.fullmatch(r"[0-9]{1,12}", milliseconds):
        raise ValueError(f"OTEL_EXPORTER_OTLP_TIMEOUT must be whole milliseconds, not {milliseconds!r}.")
    return min(int(milliseconds) / 1000, _LONGEST_TIMEOUT) or _LONGEST_TIMEOUT
