"""Runs one attempt, from its sandbox to its verdict.

`supervision` is the way in. It runs a `lifecycle`, again if the worker is lost, and masks the result. The
lifecycle goes through the phases, and the `recorder` collects the evidence.

A `t.send` takes this path, and its answer goes back the same way:

    workers/link.py   the worker's message arrives
    calls.py          finds what is asked for
    turns.py          records the turn, retries it, and has spending.py price it
    an Agent          replies (agent.py). A function agent calls back into the worker, through user_code.py
"""
