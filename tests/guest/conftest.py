import contextlib
import shutil
import subprocess

import pytest

from proveout_core import GUEST_BINARY
from tests.support.guest_process import Guest


@pytest.fixture
def launch(tmp_path):
    """Makes guests that have not been sent Start."""
    with contextlib.ExitStack() as stack:

        def launch(workdir=tmp_path / "work", **options):
            return stack.enter_context(contextlib.closing(Guest(workdir, **options)))

        yield launch


@pytest.fixture
def guest(launch):
    guest = launch()
    guest.start()
    return guest


@pytest.fixture
def bubblewrap(tmp_path):
    """Runs the guest as the first process of a PID namespace, where file modes hold even for root."""
    wrapper = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--as-pid-1", "--cap-drop", "ALL"]
    # Not all of /, since bubblewrap fails if a container's mount goes away while it starts.
    for path in ("/usr", "/bin", "/lib", "/lib64", "/etc", GUEST_BINARY):
        wrapper += ["--ro-bind-try", path, path]
    wrapper += ["--proc", "/proc", "--dev", "/dev", "--bind", tmp_path, tmp_path]
    if not shutil.which("bwrap") or subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("bubblewrap is not installed, or may not make namespaces here")
    return wrapper


@pytest.fixture
def confined(launch, bubblewrap):
    guest = launch(wrapper=bubblewrap)
    guest.start()
    # Tests signal every process in this guest, so it must really have a namespace of its own.
    assert b"proveout-guest\0serve" in guest.run("cat", "/proc/1/cmdline").stdout
    return guest
