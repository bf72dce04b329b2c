"""The entry point: runs one command, and turns whatever ends it into a message and an exit code."""

import argparse
import contextlib
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from proveout._cli.arguments import translate_argparse
from proveout._cli.grammar import parse
from proveout_common.text.i18n import ENGLISH, language_of, set_language

# The encodings of Traditional Chinese and Japanese lack these.
_SIMPLIFIED_SAMPLE = "评测实验"
_OBJECTS_PER_COLLECTION = 20_000


def main(argv: Sequence[str] | None = None) -> int:
    _prepare_streams()
    set_language(_language_to_show())
    translate_argparse()
    args = argparse.Namespace()
    try:
        try:
            args = parse(sys.argv[1:] if argv is None else argv)
            if getattr(args, "json", False):
                set_language(ENGLISH)
            return _dispatch(args)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except Exception as failure:
        from proveout._cli.failures import report

        return report(failure, getattr(args, "results", None))
    finally:
        set_language(None)


def _dispatch(args: argparse.Namespace) -> int:
    from proveout._cli.interrupts import Interrupts, stopping_signals

    # gRPC reads these as it loads. Its own log would tear the dashboard.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # Imports and plans make many objects that last, and an attempt's are freed as it ends.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    # Signals are taken before the slow imports, so that an early one is handled like any other.
    runs_pairs = args.handler == "compare.command:compare" and args.run
    if runs_pairs or args.handler in ("run:run", "check:check"):
        args.interrupts = Interrupts()
    else:
        for number in stopping_signals():
            signal.signal(number, signal.default_int_handler)
    module, _, function = args.handler.partition(":")
    code: int = getattr(importlib.import_module(f"proveout._cli.{module}"), function)(args)
    return code


def _language_to_show() -> str:
    """The user's language, unless it would come out as escapes or, on the Linux console, as boxes."""
    wanted = language_of(os.environ)
    if wanted == ENGLISH or (os.environ.get("TERM") == "linux" and not os.environ.get("PROVEOUT_LANG")):
        return ENGLISH
    try:
        for stream in (sys.stdout, sys.stderr):
            _SIMPLIFIED_SAMPLE.encode(stream.encoding or "utf-8")
    except UnicodeEncodeError:
        return ENGLISH
    return wanted


def _prepare_streams() -> None:
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        stream = getattr(sys, name)
        if stream is None:
            # Left closed, its number would go to the store or a socket, and output with it.
            os.open(os.devnull, os.O_WRONLY if name == "stderr" else os.O_RDONLY)
            with contextlib.suppress(OSError):
                os.set_inheritable(number, True)
            stream = io.TextIOWrapper(io.FileIO(number, "w" if number else "r", closefd=False), "utf-8")
            setattr(sys, name, stream)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
