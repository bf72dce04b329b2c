"""Ways to look at what `proveout show` writes."""

import contextlib
import fcntl
import os
import pty
import re
import shlex
import struct
import termios

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def on_terminal(project, *args, command="show", columns=80, env=None):
    screen, device = pty.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    process = project.start(command, *args, stdout=device, env={"TERM": "xterm"} | (env or {}))
    os.close(device)
    written = b""
    with contextlib.suppress(OSError):
        while piece := os.read(screen, 65536):
            written += piece
    os.close(screen)
    finished = project.finish(process)
    assert finished.code == 0, finished
    return written.decode().replace("\r\n", "\n")


def commands_in(text):
    """The arguments of each command that a page suggests."""
    return [shlex.split(typed, comments=True) for typed in re.findall(r"  proveout (.*)", text)]
