"""Runs the user's functions when the runner calls for them, and reports how each ended.

One `t.send` leaves `_sdk/session.py` through `attempt.py` and `stream.py`. For a function agent the runner
calls back: `worker.py` makes a `Call`, and `invocations.py` runs the agent with `_sdk/agent_context.py`.
"""
