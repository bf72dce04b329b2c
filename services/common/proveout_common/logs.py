"""The services' logs: JSON lines in a file, and never on the user's terminal."""

import contextlib
import functools
import logging
from pathlib import Path
from typing import Any

# A library whose logger has no handler writes its warnings to stderr.
_LOGGERS = ("proveout", "asyncio", "grpc", "docker", "urllib3")

_sink = logging.getLogger("proveout")
_sink.propagate = False
_sink.setLevel(logging.INFO)
_sink.addHandler(logging.NullHandler())


class _FileHandler(logging.FileHandler):
    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            Path(self.baseFilename).parent.mkdir(parents=True, exist_ok=True)
            super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk must not put a traceback on the terminal."""


def log_to(path: Path) -> logging.Handler:
    """Sends the services' logs to a file, made when there is something to say, until stop_logging."""
    handler = _FileHandler(path, encoding="utf-8", errors="replace", delay=True)
    for name in _LOGGERS:
        logging.getLogger(name).addHandler(handler)
    return handler


def stop_logging(handler: logging.Handler) -> None:
    for name in _LOGGERS:
        logging.getLogger(name).removeHandler(handler)
    with contextlib.suppress(OSError):
        handler.close()


@functools.cache
def log() -> Any:
    """The structlog logger. structlog is slow to import, so a run with nothing to log never loads it."""
    import structlog

    return structlog.wrap_logger(
        _sink,
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
    )
