"""Answers the checks on an attempt's evidence, and gives the verdict. There is no I/O here.

`queries.py` maps each check of checks.proto to its function, in turns.py, output.py, tools.py, events.py or
sandbox.py.
"""
