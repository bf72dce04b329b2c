"""The runner's side of the workers, the processes that run the user's Python.

A worker attaches to `service`, which gives its stream a `link` and puts that in a `pool`, where runs find it.
"""
