"""Keeps runs, attempts, evidence and leases.

`store.Store` is the way in. Most other modules are plain functions that take a `database.Database`. The two
back ends are `sqlite` and `postgres`, which may keep its blobs in a `bucket`.
"""
