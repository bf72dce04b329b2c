"""Carries one model request through its exchange, whichever library sends it.

It is written once, as coroutines. Those of a sync library block and never suspend, so `run_now` runs them.
"""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Coroutine, Iterable
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, ClassVar, NamedTuple, TypeVar

from proveout._worker.patches.http_clients import IS_SENDING, Exchange

_T = TypeVar("_T")

Headers = list[tuple[str, str]]

# Is added to for each model request that is carried. A higher layer learns from it that a lower one saw it.
CARRIED: ContextVar[list[None] | None] = ContextVar("proveout_carried", default=None)

_OF_THE_RAW_BODY = ("content-encoding", "content-length")


class Wire:
    """A library's way to send one request, perhaps more than once, and to read the latest response."""

    is_sync: ClassVar[bool]

    async def send(self, body: bytes | None) -> tuple[int, Headers]:
        """Sends it, with this body if one is given, and returns the response's status and headers."""
        raise NotImplementedError

    async def read(self) -> bytes:
        """The next piece of the body, in its encoding, as soon as there is one. Empty at the end."""
        raise NotImplementedError

    async def close(self) -> None:
        """Lets go of the latest response, if there is one."""
        raise NotImplementedError


class Body:
    """What the client reads: what is at hand, and then the rest of a live response as it comes."""

    def __init__(self, at_hand: bytes, live: tuple[Exchange, Wire] | None = None) -> None:
        self._at_hand = at_hand
        self._live = live

    async def read(self) -> bytes:
        """Empty at the end."""
        data, self._at_hand = self._at_hand, b""
        while not data and self._live:
            exchange, wire = self._live
            try:
                raw = await wire.read()
            except asyncio.CancelledError:
                # The client may have stopped only this read, and read on.
                raise
            except BaseException as exception:
                exchange.fail(exception)
                raise
            if raw:
                data = exchange.feed(raw)
            else:
                data, self._live = exchange.finish(), None
        return data

    def abandon(self) -> None:
        if self._live:
            self._live[0].fail(None)

    # A client may drop a stream without closing it.
    __del__ = abandon


class Carried(NamedTuple):
    """What to give the client."""

    status: int
    headers: Headers
    body: Body
    # Whether it is the wire's latest response, and not the runner's.
    is_live: bool


async def carry(exchange: Exchange, wire: Wire) -> Carried:
    """Sends a request when the runner admits it, and again after each rate limit."""
    if (carried := CARRIED.get()) is not None:
        carried.append(None)
    blocks_others = wire.is_sync and asyncio._get_running_loop() is not None
    try:
        while True:
            if canned := await _wait(wire, functools.partial(exchange.begin, blocks_others=blocks_others)):
                await wire.close()
                return Carried(canned.status, [*canned.headers.items()], Body(canned.body), is_live=False)
            response = await _send(exchange, wire)
            if response.status < 400 or not await _wait(wire, exchange.settle):
                return response
    except BaseException as exception:
        exchange.fail(exception)
        with contextlib.suppress(Exception):
            await wire.close()
        raise


async def _send(exchange: Exchange, wire: Wire) -> Carried:
    """The body of an error is read here, since it may say to send the request again."""
    while True:
        status, headers = await wire.send(exchange.send())
        if exchange.respond(status, {name.lower(): value for name, value in headers}):
            headers = without(headers, _OF_THE_RAW_BODY)
        if status < 400:
            return Carried(status, headers, Body(b"", (exchange, wire)), is_live=True)
        pieces = []
        while raw := await wire.read():
            pieces.append(exchange.feed(raw))
        await wire.close()
        if not exchange.take_back():
            return Carried(status, headers, Body(b"".join(pieces)), is_live=True)


async def _wait(wire: Wire, ask: Callable[[Callable[[Any], object]], None]) -> Any:
    """Waits for what `ask` delivers. That comes from the stream's thread, so it needs no other loop."""
    loop = None if wire.is_sync else asyncio._get_running_loop()
    if loop is None:
        answers: SimpleQueue[Any] = SimpleQueue()
        ask(answers.put)
        if wire.is_sync:
            return answers.get()
        # Under Trio.
        from anyio import to_thread

        return await to_thread.run_sync(answers.get, abandon_on_cancel=True)
    future = loop.create_future()

    def settle(answer: object) -> None:
        if not future.done():
            future.set_result(answer)

    def deliver(answer: object) -> None:
        # A loop of the user's may have been closed since.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(settle, answer)

    ask(deliver)
    return await future


def run_now(coroutine: Coroutine[Any, Any, _T]) -> _T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        value: _T = stop.value
        return value
    raise AssertionError("A sync wire suspended.")


def without(headers: Iterable[tuple[str, str]], names: tuple[str, ...]) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


def decoded(headers: Iterable[tuple[str, str]]) -> Headers:
    """The headers for a body that the library has decoded already."""
    headers = list(headers)
    is_encoded = any(name.lower() == "content-encoding" for name, _ in headers)
    return without(headers, _OF_THE_RAW_BODY) if is_encoded else headers


class Sending:
    """Within it, a patched client is at work."""

    def __enter__(self) -> None:
        self._token = IS_SENDING.set(True)

    def __exit__(self, *_: object) -> None:
        # The collector may close a coroutine in another context.
        with contextlib.suppress(ValueError):
            IS_SENDING.reset(self._token)


class Below:
    """Within it, `saw_a_request` comes to say whether a lower layer has carried a model request."""

    def __enter__(self) -> "Below":
        self._carried: list[None] = []
        self._token = CARRIED.set(self._carried)
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(ValueError):
            CARRIED.reset(self._token)
        if (above := CARRIED.get()) is not None:
            above.extend(self._carried)

    @property
    def saw_a_request(self) -> bool:
        return bool(self._carried)
