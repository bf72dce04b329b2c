"""The renderer of `--json`."""

import json

from proveout._cli.output.renderer import Renderer
from proveout._json.runs import RunLines
from proveout_protos.runner_pb2 import RunEvent

_encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode


class JsonRenderer(Renderer):
    required = True

    def __init__(self) -> None:
        self._lines = RunLines()

    def durable(self, event: RunEvent, columns: int) -> list[str]:
        return [_encode(line) for line in self._lines.of(event)]
