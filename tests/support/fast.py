"""`pytest --fast`: the tests that need no container, no installed tool and no second Python.

A second Python costs about a second, and those make up most of the suite's time. So a test is left out if it
takes a `project`, or at the moment that it starts Python or a program that was installed for the tests.
Only what is slow by itself needs the marker `slow`. The marker `smoke` keeps a test in.
"""

import os
import sys
import threading
from pathlib import Path

import pytest

SLOW_MARKERS = {"agents", "cluster", "docker", "llama", "slow"}
INSTALLED = (f"{sys.prefix}/", f"{Path(__file__).resolve().parents[2]}/.cache/")


class Fast:
    _is_guarding = False

    def __init__(self):
        sys.addaudithook(self._on_event)

    @classmethod
    def leave_out(cls):
        """For what starts a slow program through an event loop, where the audit hook cannot stop it."""
        if cls._is_guarding:
            pytest.skip("left out by --fast")

    def _on_event(self, event, arguments):
        if event == "subprocess.Popen" and threading.current_thread() is threading.main_thread():
            program, words = arguments[:2]
            if program == "make" or any(os.fsdecode(word).startswith(INSTALLED) for word in words):
                self.leave_out()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, config, items):
        slow = set(filter(_is_slow, items))
        config.hook.pytest_deselected(items=list(slow))
        items[:] = [item for item in items if item not in slow]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        Fast._is_guarding = not item.get_closest_marker("smoke")
        try:
            return (yield)
        finally:
            Fast._is_guarding = False


def _is_slow(item):
    markers = {mark.name for mark in item.iter_markers()}
    return bool(markers & SLOW_MARKERS) or ("project" in item.fixturenames and "smoke" not in markers)
