"""The real command line on a real pseudo-terminal, seen through a terminal emulator."""

import codecs
import fcntl
import os
import pty
import select
import termios

from tests.support.feedback import Screen
from tests.support.project import wait_until


class OnTerminal(Screen):
    def __init__(self, project, *args, columns=100, rows=30, env=None):
        super().__init__(columns, rows)
        self.written = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._master, child = pty.openpty()
        termios.tcsetwinsize(child, (rows, columns))
        self.process = project.start(
            *args,
            env={"TERM": "xterm-256color", "LANG": "C.UTF-8"} | (env or {}),
            stdin=child,
            stdout=child,
            stderr=child,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(child)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()

    def hang_up(self):
        if self._master is not None:
            os.close(self._master)
            self._master = None

    def type(self, keys):
        os.write(self._master, keys.encode())

    def resize(self, columns):
        self._read()
        self.screen.resize(columns=columns)
        termios.tcsetwinsize(self._master, (self.screen.lines, columns))

    def wait_for(self, condition):
        """Waits for a text to be on the screen, or for a function to hold."""
        holds = condition if callable(condition) else lambda: condition in self.text
        try:
            wait_until(lambda: self._read() or holds())
        except AssertionError:
            raise AssertionError(f"The screen never had {condition!r}:\n{self.text}") from None

    def finish(self):
        self.wait_for(lambda: self.process.poll() is not None)
        self._read()
        return self.process.returncode

    def _read(self):
        while select.select([self._master], [], [], 0)[0]:
            try:
                text = self._decoder.decode(os.read(self._master, 65536))
            except OSError:
                return
            self.written += text
            self.stream.feed(text)
