"""Finds what a run that was given its own TMPDIR has left behind."""

import contextlib
from pathlib import Path

import psutil


def leftovers(temp: Path) -> list[str]:
    """Sandbox folders, and processes that have the folder in their environment or on their command line."""
    found = [str(path) for path in temp.glob("proveout-sandbox-*")]
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            words = [*process.cmdline(), *process.environ().values()]
            if process.status() != psutil.STATUS_ZOMBIE and any(str(temp) in word for word in words):
                found.append(" ".join(process.cmdline()))
    return found
