"""Works out what an attempt depends on, so that the runner reuses it only while all of that is the same.

Before it runs, `fingerprints.py` digests the code that it can reach (`syntax`, `names`, `modules`, `reach`).
As it runs, `reads.py` records what it uses (`inputs`, `libraries`, `programs`), and for which other attempts
a cache makes that count (`callers`, `guards`). The runner's `plan/` compares both with the store.
"""
