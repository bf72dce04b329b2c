"""`pytest --fast`: the tests that need no container, no installed tool and no second Python.

A second Python costs about a second, which is most of the suite's time. So a test is left out at the moment
that it starts one, or a program that was installed for the tests. Nobody has to remember a marker.
"""

import os
import sys
import threading
from pathlib import Path

import pytest

LEFT_OUT = "left out by --fast"
SLOW_MARKERS = {"agents", "cluster", "docker", "llama", "slow"}
INSTALLED = (f"{sys.prefix}/", f"{Path(__file__).resolve().parents[2]}/.cache/")


class Fast:
    def __init__(self):
        self._is_guarding = False
        sys.addaudithook(self._on_event)

    def _on_event(self, event, arguments):
        if event != "subprocess.Popen" or not self._is_guarding:
            return
        is_the_test = threading.current_thread() is threading.main_thread()
        if is_the_test and os.fsdecode(arguments[0]).startswith(INSTALLED):
            pytest.skip(LEFT_OUT)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, config, items):
        slow = {item for item in items if any(mark.name in SLOW_MARKERS for mark in item.iter_markers())}
        config.hook.pytest_deselected(items=list(slow))
        items[:] = [item for item in items if item not in slow]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        self._is_guarding = not item.get_closest_marker("smoke")
        try:
            return (yield)
        finally:
            self._is_guarding = False
