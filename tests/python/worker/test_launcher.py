import contextlib
import os
import threading

import grpc

from proveout._worker.launcher import Launcher
from tests.support.project import wait_until


def test_a_channel_that_is_closed_first_ends_the_launchers_thread_quietly(tmp_path, monkeypatch):
    raised, before = [], set(threading.enumerate())
    monkeypatch.setattr(threading, "excepthook", raised.append)
    address = f"unix:{tmp_path}/absent"

    with contextlib.closing(Launcher(tmp_path, address, os.environ)) as launcher:
        with grpc.insecure_channel(address) as channel:
            launcher.supervise(channel)
            (thread,) = (one for one in {*threading.enumerate()} - before if one.name == "proveout-launcher")
        wait_until(lambda: not thread.is_alive())

    assert raised == []
