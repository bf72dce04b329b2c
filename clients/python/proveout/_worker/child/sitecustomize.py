"""Makes a Python subprocess tell the worker what it uses. The worker puts this folder on its PYTHONPATH."""

import importlib
import os
import sys


def _listen(worker: str) -> None:
    from importlib.machinery import SourceFileLoader

    audit = type(sys)("_proveout_audit")
    audit.__file__ = os.path.join(worker, "audit.py")
    SourceFileLoader(audit.__name__, audit.__file__).exec_module(audit)
    if address := os.environ.get(audit.LOG_VARIABLE):
        audit.listen(audit.Log(address))


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    if sys.version_info >= (3, 9):  # noqa: UP036
        _listen(os.path.dirname(here))
    # The module of this name that would have run, had this one not come first.
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


_start()
