"""Reads a script from a file."""

import json
import runpy
from pathlib import Path
from typing import Any

from proveout._project.text import DecodingError, decode
from proveout.testing._steps import HttpError, Say, Step, Tokens, ToolCall


def read_script(path: Path) -> Any:
    """What the file gives as a script. Raises OSError, or ValueError with the reason."""
    if path.suffix == ".py":
        names = runpy.run_path(str(path))
        if "script" not in names:
            raise ValueError("It does not define `script`, a list of steps or a function of the request.")
        return names["script"]
    try:
        steps = _parse(decode(path.read_bytes()), is_json=path.suffix == ".json")
    except DecodingError as error:
        raise ValueError(f"Line {error.line}: {error}") from None
    if not isinstance(steps, list):
        raise ValueError("It must hold a list of steps.")
    return [_step(step, number) for number, step in enumerate(steps, 1)]


def _parse(text: str, *, is_json: bool) -> Any:
    if is_json:
        return json.loads(text)
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None


def _step(step: object, number: int) -> Step:
    if isinstance(step, str):
        return step
    if not isinstance(step, dict):
        raise ValueError(f"Step {number} must be text, or a mapping with the arguments of Say or HttpError.")
    try:
        if "status" in step:
            return HttpError(**step)
        made: dict[str, Any] = {"tool_calls": [ToolCall(**call) for call in step.get("tool_calls", ())]}
        if "usage" in step:
            made["usage"] = Tokens(**step["usage"])
        return Say(**(step | made))
    except (TypeError, ValueError) as error:
        raise ValueError(f"Step {number}: {error}") from None
