"""What evals, experiments and agents are written with. `proveout` re-exports the public names.

All that needs the outside goes through the protocol in `runtime.py`, which the worker implements.
"""
