"""`python -m proveout.testing SCRIPT` serves a script until it is interrupted."""

import argparse
import contextlib
import json
import runpy
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from proveout._project.text import DecodingError, decode
from proveout.testing import HttpError, Limits, ModelRequest, ModelServer, Say, Step, Tokens, ToolCall


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m proveout.testing",
        description="Serves a scripted model on loopback. Prints its base URL, then a line for each request.",
    )
    parser.add_argument(
        "script", type=Path, help="a .json or .yaml list of steps, or a .py that sets `script`"
    )
    parser.add_argument("--port", type=int, default=0, help="the port to listen on (default: any free one)")
    parser.add_argument("--api-key", help="refuse every other key")
    parser.add_argument(
        "--limits",
        type=_limits,
        metavar="JSON",
        help="""the arguments of Limits, such as '{"requests": 40, "per": 1}'; PUT /limits changes them""",
    )
    args = parser.parse_args()
    try:
        script = read_script(args.script)
        server = ModelServer(
            script, api_key=args.api_key, port=args.port, on_request=_show, limits=args.limits
        )
    except (OSError, TypeError, ValueError) as error:
        parser.exit(2, f"The script {args.script} cannot be used. {error}\n")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        try:
            stack.enter_context(server)
        except (OSError, OverflowError) as error:
            parser.exit(2, f"Port {args.port} cannot be used ({error}). Choose another with --port.\n")
        print(server.base_url, flush=True)
        threading.Event().wait()


def _limits(text: str) -> Limits:
    try:
        return Limits(**json.loads(text))
    except (TypeError, ValueError) as error:
        raise argparse.ArgumentTypeError(
            f"It must be a JSON object of the arguments of Limits. {error}"
        ) from None


def _show(request: ModelRequest) -> None:
    status = request.answer.status if isinstance(request.answer, HttpError) else 200
    line = {"api": request.api, "model": request.model, "step": request.step, "status": status}
    # Whoever read the base URL may have closed the pipe.
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.write(json.dumps(line) + "\n")
        sys.stdout.flush()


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


if __name__ == "__main__":
    main()
