"""What a service's process tells Prometheus."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from proveout_common.host.version import VERSION

# A call may be one file operation, or the whole life of a sandbox.
_BUCKETS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800)


class Reading(NamedTuple):
    """A gauge of a service's own."""

    name: str
    meaning: str
    read: Callable[[], float]


class Metrics:
    def __init__(self, service: str, readings: Sequence[Reading]) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        about = Gauge("proveout_info", "Which service this is.", ["service", "version"], registry=registry)
        about.labels(service, VERSION).set(1)
        self.draining = Gauge("proveout_draining", "1 once it takes no new work.", registry=registry)
        self.calls = Counter("proveout_calls", "Calls that ended.", ["method", "status"], registry=registry)
        self.active = Gauge("proveout_calls_active", "Calls under way.", ["method"], registry=registry)
        self.seconds = Histogram(
            "proveout_call_seconds", "How long calls took.", ["method"], buckets=_BUCKETS, registry=registry
        )
        for reading in readings:
            Gauge(reading.name, reading.meaning, registry=registry).set_function(reading.read)

    def text(self) -> bytes:
        return generate_latest(self._registry)
