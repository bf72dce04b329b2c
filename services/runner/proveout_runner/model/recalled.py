"""Adds up what recall has saved."""

from proveout_protos.model_pb2 import Recalled


def add_recalled(total: Recalled, more: Recalled) -> None:
    if not more.requests:
        return
    total.oldest = min(total.oldest, more.oldest) if total.requests else more.oldest
    total.requests += more.requests
    if more.HasField("cost"):
        total.cost += more.cost
