"""Keeps runs, attempts, evidence and leases.

`store.Store` is the way in. Most other modules are plain functions that take a `database.Database`. There are
two back ends: `folder_store` on `sqlite`, and `shared_store` on `postgres`, with an optional `bucket`.
"""
