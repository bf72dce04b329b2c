"""`python -m proveout.testing SCRIPT` serves a script until it is interrupted."""

import argparse
import contextlib
import json
import signal
import sys
import threading
from pathlib import Path

from proveout.testing import HttpError, ModelRequest, ModelServer
from proveout.testing._script_file import read_script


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
    args = parser.parse_args()
    try:
        server = ModelServer(read_script(args.script), api_key=args.api_key, port=args.port, on_request=_show)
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


def _show(request: ModelRequest) -> None:
    status = request.answer.status if isinstance(request.answer, HttpError) else 200
    line = {"api": request.api, "model": request.model, "step": request.step, "status": status}
    # Whoever read the base URL may have closed the pipe.
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.write(json.dumps(line) + "\n")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
