"""Whether local sandboxes isolate on this machine."""

import functools
import subprocess

import pytest


def need_bubblewrap():
    if not _works():
        pytest.skip("bubblewrap is missing, or this kernel does not allow it")


@functools.cache
def _works():
    command = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False
