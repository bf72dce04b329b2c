"""The replicas behind a service's addresses, and the choice of one that will take a call."""

import asyncio
import contextlib
import hashlib
import random
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Generic, TypeVar, cast

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.rpc.peer import Address, Peer, is_broken_link

DRAINING = "service-draining"

_NAMES_LAST = 5.0
_LONGEST_LOOKUP = 5.0
# How long a replica that failed is left alone.
_REST = 1.0
_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)

_Stub = TypeVar("_Stub")
_Result = TypeVar("_Result")


class Replica(Generic[_Stub]):
    """One connection. Once it is retired, it closes as soon as nobody holds it."""

    def __init__(self, name: str, channel: grpc.aio.Channel, stub: _Stub) -> None:
        self.name = name
        self.channel = channel
        self.stub = stub
        self.holders = 0
        self.rests_until = 0.0

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Counts a call towards the replica's load, and keeps its connection open for that call."""
        self.holders += 1
        try:
            yield
        finally:
            self.holders -= 1


class Replicas(Generic[_Stub]):
    """Connections to all of a service's replicas, kept in step with the addresses of its names."""

    def __init__(self, peer: Peer, make_stub: Callable[[grpc.aio.Channel], _Stub]) -> None:
        self._peer = peer
        self._make_stub = make_stub
        self._current: dict[tuple[Address, str], Replica[_Stub]] = {}
        self._retired: list[Replica[_Stub]] = []
        self._looking_up = asyncio.Lock()
        self._looked_up = float("-inf")
        self._has_answered = False
        self._problem = ""

    async def call(self, ask: Callable[[Replica[_Stub]], Awaitable[_Result]], key: bytes = b"") -> _Result:
        """Asks replicas until one takes the call, so `ask` must be safe to repeat.

        Calls with one `key` prefer one replica, and those with none the least busy. Raises Fault if none
        answers in time, or if one refuses this client. Any other failure is the call's own RpcError.
        """
        # The wait starts at the first setback, which may come late in a long call.
        since: float | None = None
        tried: set[str] = set()
        while True:
            await self._refresh(_NAMES_LAST if since is None else _REST)
            if replica := self._choose(key, tried):
                tried.add(replica.name)
                try:
                    with replica.held():
                        result = await ask(replica)
                    self._has_answered = True
                    return result
                except grpc.RpcError as failure:
                    self._pass_over(replica, failure)
            else:
                await asyncio.sleep(random.uniform(0.1, 0.3))
            since = since or time.monotonic()
            following = self._choose(key, tried)
            if (following is None or following.name in tried) and not self._waiting(since):
                raise self._peer.unreachable(self._problem)

    async def close(self) -> None:
        for replica in (*self._current.values(), *self._retired):
            await replica.channel.close()

    def _waiting(self, since: float) -> bool:
        peer = self._peer
        return time.monotonic() - since < (peer.later_wait if self._has_answered else peer.first_wait)

    def _choose(self, key: bytes, tried: set[str]) -> Replica[_Stub] | None:
        def rank(replica: Replica[_Stub]) -> tuple[bool, float]:
            if key:
                return replica.name in tried, int.from_bytes(
                    hashlib.sha256(key + replica.name.encode()).digest()
                )
            return replica.name in tried, replica.holders + random.random()

        now = time.monotonic()
        return min((one for one in self._current.values() if one.rests_until <= now), key=rank, default=None)

    def _pass_over(self, replica: Replica[_Stub], failure: grpc.RpcError) -> None:
        """Rests a replica that failed a call. Raises unless another might do better."""
        fault = Fault.from_rpc(failure, self._peer.service)
        if is_broken_link(failure):
            self._problem = str(cast(grpc.Call, failure).details())
            replica.rests_until = time.monotonic() + _REST
            return
        self._has_answered = True
        if fault.code != DRAINING:
            raise fault if fault.status in _REFUSALS else failure
        self._problem = str(fault)
        for place, current in self._current.items():
            if current is replica:
                # Behind one balanced address, only a new connection can reach another replica.
                self._retired.append(replica)
                self._current[place] = self._connect(*place)
                self._current[place].rests_until = time.monotonic() + _REST

    async def _refresh(self, lasts: float) -> None:
        # A slow name server holds up only one call, while there are replicas for the others.
        if self._looking_up.locked() and self._current:
            return
        async with self._looking_up:
            if time.monotonic() - self._looked_up < lasts:
                return
            addresses = self._peer.addresses
            for address, ips in zip(addresses, await asyncio.gather(*map(self._ips, addresses)), strict=True):
                # A name that fails to resolve keeps the replicas that it had.
                for place in [place for place in self._current if ips and place[0] == address]:
                    if place[1] not in ips:
                        self._retired.append(self._current.pop(place))
                for ip in ips:
                    if (address, ip) not in self._current:
                        self._current[address, ip] = self._connect(address, ip)
            self._looked_up = time.monotonic()
            for replica in [replica for replica in self._retired if not replica.holders]:
                self._retired.remove(replica)
                await replica.channel.close()

    async def _ips(self, address: Address) -> list[str]:
        with contextlib.suppress(OSError, UnicodeError):
            async with asyncio.timeout(_LONGEST_LOOKUP):
                found = await asyncio.get_running_loop().getaddrinfo(*address.place, type=socket.SOCK_STREAM)
            return [str(entry[4][0]) for entry in found]
        self._problem = f"the name {address.place.host} has no address"
        return []

    def _connect(self, address: Address, ip: str) -> Replica[_Stub]:
        channel = self._peer.aio_channel(address, ip)
        return Replica(f"{ip}:{address.place.port}", channel, self._make_stub(channel))
