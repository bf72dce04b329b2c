"""The services' logs, as JSON lines. Embedded services write to a file, and never to the user's terminal."""

import contextlib
import functools
import json
import logging
import sys
import time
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


class _JsonLines(logging.Formatter):
    """Names the service in each line, and gives a library's record the shape of ours."""

    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        if record.name == _sink.name:
            fields = json.loads(record.getMessage())
        else:
            moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
            fields = {"event": super().format(record), "level": record.levelname.lower(), "timestamp": moment}
        return json.dumps(fields | {"service": self._service})


def log_to_stdout(service: str, level: int) -> None:
    """Sends the logs to stdout, for a process that is one service. Libraries log from warnings up."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(_JsonLines(service))
    _sink.setLevel(level)
    logging.getLogger().setLevel(max(level, logging.WARNING))
    logging.captureWarnings(True)
    for logger in (_sink, logging.getLogger()):
        logger.addHandler(handler)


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
            structlog.stdlib.filter_by_level,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
    )
