"""Whether local sandboxes isolate on this machine."""

import functools
import subprocess

import pytest

# Variables that leave a local sandbox with Landlock alone, and with nothing.
WITHOUT_BUBBLEWRAP = {"PROVEOUT_BWRAP": "off"}
WITHOUT_ISOLATION = WITHOUT_BUBBLEWRAP | {"PROVEOUT_LANDLOCK": "off", "PROVEOUT_SANDBOX_EXEC": "off"}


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
