"""Coding agents: programs such as Codex, run once for each turn in the sandbox.

`agent.py` drives them all alike. What differs is in an `Adapter` and a `Transcript`: those of codex.py,
claude_code.py and bub.py, or of an installed package.
"""
