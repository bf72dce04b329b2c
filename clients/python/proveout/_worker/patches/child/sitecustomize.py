"""Makes a Python subprocess tell the worker what it uses. The worker puts this folder on its PYTHONPATH.

Any version of Python may come across this file, so its syntax is that of all.
"""

import importlib
import os
import sys

here = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != here]

if sys.version_info >= (3, 8):  # noqa: UP036
    from importlib.machinery import SourceFileLoader

    audit = type(sys)("_proveout_audit")
    audit.__file__ = os.path.join(os.path.dirname(here), "audit.py")
    SourceFileLoader(audit.__name__, audit.__file__).exec_module(audit)
    if audit.LOG_VARIABLE in os.environ:
        audit.listen(audit.Log(os.environ[audit.LOG_VARIABLE]))

# The module of this name that would have run, had this one not come first.
this = sys.modules.pop(__name__)
try:
    importlib.import_module(__name__)
except ImportError as error:
    if getattr(error, "name", __name__) != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, this)
