"""The process that holds the user's code, and runs it when the runner says so.

`launcher.py` starts it. Each folder imports only those after it: running, loading, reuse, patches.
"""

import os

# The folder of the `proveout` package, whose frames are not the user's.
PACKAGE = os.path.dirname(os.path.dirname(__file__))
