"""What the stand-ins share: a server on loopback, in a thread of its own, that fails when it is told to."""

import asyncio
import collections
import contextlib
import logging
import secrets
import threading

from aiohttp import web

from tests.support.clouds.machines import Machine

# Vercel's SDK tries TLS on a terminal's port, which aiohttp would log.
_UNHEARD = logging.Logger("stand-in")
_UNHEARD.addHandler(logging.NullHandler())


class Refusal(Exception):
    def __init__(self, status, message, code="error"):
        self.status, self.message, self.code = status, message, code


class StandIn:
    """A subclass has `routes`, `environ`, `_admit` and `_error`. An action is the name of a handler."""

    def __init__(self, folder):
        self.key = "key-" + secrets.token_hex(16)
        self.images = {"mine"}
        self.machines = {}
        self.calls = collections.Counter()
        # The most that a page holds, and the plan's limit on a machine's life.
        self.page_size, self.longest_life = 100, 7200
        self._folder = folder
        self._faults = collections.defaultdict(list)
        self._streams = set()
        self._loop = asyncio.new_event_loop()

    def __enter__(self):
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._wait_for(self._start())
        return self

    def __exit__(self, *_):
        self._wait_for(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def running(self):
        return [machine for machine in list(self.machines.values()) if machine.running]

    def refuse(self, action, status, message="No.", *, times=1, after_acting=False):
        self._faults[action] += [(Refusal(status, message), after_acting)] * times

    def lose_answer(self, action, *, times=1):
        """The action is done, and then the connection is cut."""
        self._faults[action] += [(None, True)] * times

    def mend(self):
        """Forgets its faults, and the machines that have stopped."""

        async def forget():
            self._faults.clear()
            self.machines = {machine.id: machine for machine in self.running}

        self._wait_for(forget())

    def cut_streams(self):
        async def cut():
            for transport in self._streams:
                transport.abort()

        self._wait_for(cut())

    def add_machine(self, asked):
        async def add():
            return self._new_machine(asked, self.longest_life)

        return self._wait_for(add())

    def remove_machine(self, machine):
        async def remove():
            await self.machines.pop(machine.id).stop()

        self._wait_for(remove())

    def _wait_for(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    async def _start(self):
        app = web.Application(middlewares=[self._serve], client_max_size=64 << 20)
        for method, path, handler in self.routes():
            app.router.add_route(method, path, handler)
        self._runner = web.AppRunner(app, access_log=None, logger=_UNHEARD, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await asyncio.gather(*(machine.stop() for machine in self.machines.values()))
        await self._runner.cleanup()

    @web.middleware
    async def _serve(self, request, handler):
        action = request.match_info.handler.__name__
        self.calls[action] += 1
        try:
            self._admit(request, action)
            if not self._faults[action]:
                return await handler(request)
            refusal, after_acting = self._faults[action].pop(0)
            await (handler(request) if after_acting else request.read())
            if refusal:
                raise refusal
            request.transport.abort()
            return web.Response()
        except Refusal as refusal:
            headers = {"Retry-After": "0"} if refusal.status == 429 else None
            return web.json_response(self._error(request, refusal), status=refusal.status, headers=headers)

    def _new_machine(self, asked, seconds):
        self._check_life(seconds)
        machine = Machine(self._folder, asked)
        machine.end_at(machine.started_at + seconds)
        self.machines[machine.id] = machine
        return machine

    def _check_life(self, seconds):
        if seconds > self.longest_life:
            raise Refusal(400, f"Your plan allows a timeout of {self.longest_life} seconds")

    def _page(self, items, limit, cursor):
        """A page, and the cursor of the next."""
        start = int(cursor or 0)
        end = start + min(int(limit), self.page_size)
        return items[start:end], str(end) if end < len(items) else None

    @contextlib.asynccontextmanager
    async def _stream(self, request, content_type):
        response, transport = web.StreamResponse(headers={"Content-Type": content_type}), request.transport
        await response.prepare(request)
        self._streams.add(transport)
        try:
            with contextlib.suppress(ConnectionError):
                yield response
        finally:
            self._streams.discard(transport)
