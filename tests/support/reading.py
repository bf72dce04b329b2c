"""A project whose reading commands run in the test's process, which saves the imports of each."""

import contextlib
import os
import signal
import sys
import tempfile
from unittest import mock

from proveout._cli.interrupts import stopping_signals
from proveout._cli.main import main
from tests.support.project import Finished, Project

_READING = ("show", "compare", "export", "runs", "calibrate")


class ReadProject(Project):
    """`start`, and any command with an `env`, still get a process of their own."""

    def cli(self, *args, env=None):
        if env or args[0] not in _READING or "--run" in args:
            return super().cli(*args, env=env)
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8")) for _ in range(2)]
            with (
                contextlib.chdir(self.root),
                mock.patch.dict(os.environ, self.env, clear=True),
                _redirected("stdout", 1, files[0]),
                _redirected("stderr", 2, files[1]),
            ):
                code = _exit_code(args)
            for file in files:
                file.seek(0)
            return Finished(code, *(file.read() for file in files))


def _exit_code(args):
    handlers = {number: signal.getsignal(number) for number in stopping_signals()}
    try:
        return main(list(map(os.fspath, args)))
    except SystemExit as leaving:
        return leaving.code
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _redirected(name, number, file):
    saved = os.dup(number)
    os.dup2(file.fileno(), number)
    try:
        with (
            open(number, "w", encoding="utf-8", closefd=False) as stream,
            mock.patch.object(sys, name, stream),
        ):
            yield
    finally:
        os.dup2(saved, number)
        os.close(saved)
