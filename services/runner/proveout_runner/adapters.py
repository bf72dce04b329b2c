"""What a coding agent's adapter is written with. Packages name theirs in the entry points proveout.agents."""

from proveout_runner.agents.coding.adapter import Adapter, Launch, Request
from proveout_runner.agents.coding.transcript import Transcript
from proveout_runner.evidence.traces.router import SpanMapping

__all__ = ["Adapter", "Launch", "Request", "SpanMapping", "Transcript"]
