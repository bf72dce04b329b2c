"""Built-in reporters, for `reporters=` of an experiment or an eval, and for `reporters` in proveout.toml."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from proveout._otlp.settings import PROTOCOLS, read_settings
from proveout._project import arguments

if TYPE_CHECKING:
    from proveout._otlp.exporter import Exporter

__all__ = ["otlp"]


class otlp:
    """Sends each attempt to an OpenTelemetry collector, as a trace with its verdict and scores.

    What the arguments leave open comes from the standard `OTEL_EXPORTER_OTLP_*` variables. Attempts that
    cannot be delivered are counted in the warning `reporter-failed`, and never fail the run.

    Args:
        endpoint: The collector's base URL. Over HTTP, traces go to `/v1/traces` under it.
        headers: Sent with every request, beside those of `OTEL_EXPORTER_OTLP_HEADERS`.
        protocol: The default is "http/protobuf".
        reused: Whether to send reused attempts too. They have the ids that they had the first time.
    """

    def __init__(
        self,
        endpoint: str | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        protocol: Literal["http/protobuf", "http/json", "grpc"] | None = None,
        reused: bool = True,
    ) -> None:
        if protocol is not None and protocol not in PROTOCOLS:
            raise arguments.wrong("protocol", f"one of {', '.join(PROTOCOLS)}", protocol)
        self._endpoint = None if endpoint is None else arguments.text("endpoint", endpoint)
        self._headers = arguments.variables("headers", {} if headers is None else headers)
        self._protocol = protocol
        self._reused = arguments.boolean("reused", reused)
        self._exporter: Exporter | None = None
        self._has_begun = False

    def on_start(self, run_id: str) -> None:
        """Wrong settings are reported here, once, and nothing is sent."""
        self._has_begun = True
        if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() != "true":
            from proveout._otlp.exporter import Exporter

            self._exporter = Exporter(
                read_settings(os.environ, self._endpoint, self._headers, self._protocol)
            )

    def on_attempt(self, attempt: dict[str, Any]) -> None:
        # A worker that replaces a lost one has not heard of the start.
        if not self._has_begun:
            self.on_start(attempt["run"])
        if self._exporter and (self._reused or not attempt["reused"]):
            self._exporter.add(attempt)

    def on_result(self, result: dict[str, Any]) -> None:
        exporter, self._exporter, self._has_begun = self._exporter, None, False
        if exporter:
            exporter.finish()
