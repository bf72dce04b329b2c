"""The process that holds the user's code, and runs it when the runner says so.

`launcher.py` starts it. Each folder imports only those after it: running, loading, reuse, patches.
"""
