"""Built-in reporters, for `reporters=` of an experiment or an eval, and for `reporters` in proveout.toml."""

import importlib.util
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from proveout._project import arguments
from proveout_common.text.i18n import N_

if TYPE_CHECKING:
    from proveout._otlp import Sender

__all__ = ["otlp"]

_PROTOCOLS = ("http/protobuf", "http/json", "grpc")


class otlp:
    """Sends each attempt to an OpenTelemetry collector, as a trace with its verdict and scores.

    What the arguments leave open comes from the standard `OTEL_EXPORTER_OTLP_*` variables. Attempts that
    cannot be delivered are counted in the warning `reporter-failed`, and never fail the run.
    It needs `pip install 'proveout[otlp]'`.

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
        if not _has_extra():
            raise arguments.DeclarationError(
                N_("The otlp reporter needs an extra: run `pip install 'proveout[otlp]'`.")
            )
        if protocol is not None and protocol not in _PROTOCOLS:
            raise arguments.wrong("protocol", f"one of {', '.join(_PROTOCOLS)}", protocol)
        self._endpoint = None if endpoint is None else arguments.text("endpoint", endpoint)
        self._headers = arguments.variables("headers", {} if headers is None else headers)
        self._protocol = protocol
        self._reused = arguments.boolean("reused", reused)
        self._sender: Sender | None = None
        self._has_begun = False

    def on_start(self, run_id: str) -> None:
        """Reads the settings. If they are wrong, that is reported here, once, and nothing is sent."""
        self._has_begun = True
        if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() != "true":
            from proveout._otlp import Sender, read_settings

            self._sender = Sender(read_settings(os.environ, self._endpoint, self._headers, self._protocol))

    def on_attempt(self, attempt: dict[str, Any]) -> None:
        # A worker that replaces a lost one has not heard of the start.
        if not self._has_begun:
            self.on_start(attempt["run"])
        if self._sender and (self._reused or not attempt["reused"]):
            self._sender.add(attempt)

    def on_result(self, result: dict[str, Any]) -> None:
        sender, self._sender, self._has_begun = self._sender, None, False
        if sender:
            sender.finish()


def _has_extra() -> bool:
    """Whether OpenTelemetry's exporters are installed. Importing them would slow every command that loads."""
    try:
        return all(
            importlib.util.find_spec(f"opentelemetry.exporter.otlp.proto.{name}") for name in ("http", "grpc")
        )
    except ModuleNotFoundError:
        return False
