"""Reaches services on other hosts: waits for them to answer, and goes on after a broken link."""

import contextlib
import socket
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.rpc.peer import Address, Peer, is_broken_link
from proveout_common.text.i18n import N_
from proveout_protos.runner_pb2 import WatchRunRequest, WatchRunResponse
from proveout_protos.runner_pb2_grpc import RunnerStub

_PAUSE = 0.2
_LONGEST_PROBE = 6.0

_Result = TypeVar("_Result")


def connect(peer: Peer, exits: contextlib.ExitStack) -> list[grpc.Channel]:
    """A channel to each replica that answers. Raises Fault if none does in time."""
    deadline = time.monotonic() + peer.first_wait
    while True:
        answering, problem = [], "the name has no address"
        for channel in (
            peer.channel(address, ip) for address in peer.addresses for ip in _ips(peer, address)
        ):
            try:
                # Any answer will do: one that drains still serves what it holds.
                probe: Any = channel.unary_unary("/grpc.health.v1.Health/Check")
                probe(b"", timeout=_LONGEST_PROBE)
            except grpc.RpcError as failure:
                problem = str(cast(grpc.Call, failure).details())
                channel.close()
            else:
                exits.callback(channel.close)
                answering.append(channel)
        if answering:
            return answering
        if time.monotonic() >= deadline:
            raise peer.unreachable(problem)
        time.sleep(_PAUSE)


def _ips(peer: Peer, address: Address) -> list[str]:
    """The IP address of each replica. The runner has none: it is reached by its name, as its workers do."""
    if peer.service == "runner":
        return [""]
    try:
        found = socket.getaddrinfo(*address.place, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def retrying(peer: Peer, call: Callable[[], _Result]) -> _Result:
    """Makes a call that is safe to repeat until the runner answers it."""
    outage = _Outage(peer)
    while True:
        try:
            return call()
        except grpc.RpcError as failure:
            outage.wait(failure)


def watch_run(peer: Peer, runner: RunnerStub, run: str) -> Iterator[WatchRunResponse]:
    """A run's events, each once, over as many connections as it takes."""
    outage, cursor, has_begun = _Outage(peer), 0, False
    while True:
        call = runner.WatchRun(WatchRunRequest(run=run, cursor=cursor))
        try:
            for response in call:
                outage.end()
                cursor, has_begun = response.cursor, True
                yield response
            return
        except grpc.RpcError as failure:
            if has_begun and Fault.from_rpc(failure, "runner").code == "run-not-found":
                message = N_(
                    "The runner was restarted, which ended the run. "
                    "Finished attempts are stored: run again to do the rest."
                )
                raise Fault("runner-restarted", message) from None
            outage.wait(failure)
        finally:
            call.cancel()


class _Outage:
    """Times how long a service has been out of reach."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._since: float | None = None

    def end(self) -> None:
        self._since = None

    def wait(self, failure: grpc.RpcError) -> None:
        """Pauses before the next try, or raises if trying again is of no use."""
        if not is_broken_link(failure):
            raise failure
        self._since = self._since or time.monotonic()
        if time.monotonic() - self._since >= self._peer.later_wait:
            raise self._peer.unreachable(str(cast(grpc.Call, failure).details())) from None
        time.sleep(_PAUSE)
