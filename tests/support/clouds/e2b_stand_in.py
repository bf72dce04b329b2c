"""E2B's control API, and the Connect API of the daemon in its sandboxes, as its SDK reads them."""

import base64
import json
import time
import uuid
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote

from aiohttp import web

from tests.support.clouds.stand_in import Refusal, StandIn

_DEFAULT_LIFE = 300
_END_OF_STREAM = 2
_CONNECT_CODES = {401: "unauthenticated", 404: "not_found", 429: "resource_exhausted"}


class E2BStandIn(StandIn):
    def __init__(self, folder):
        super().__init__(folder)
        self.build_id = str(uuid.uuid4())
        # So many of the next pieces of stdout are not delivered.
        self.pieces_to_drop = 0
        self._by_key = {}

    @property
    def environ(self):
        return {
            "E2B_API_KEY": self.key,
            "E2B_API_URL": self.url,
            "E2B_SANDBOX_URL": self.url,
            "E2B_DOMAIN": "localhost",
            "E2B_HTTP_VERSION": "1.1",
        }

    def routes(self):
        return [
            ("POST", "/v2/sandboxes", self.create),
            ("GET", "/v2/sandboxes", self.list),
            ("POST", "/v2/sandboxes/{id}/connect", self.attach),
            ("GET", "/sandboxes/{id}", self.get),
            ("POST", "/sandboxes/{id}/timeout", self.extend),
            ("DELETE", "/sandboxes/{id}", self.destroy),
            ("GET", "/templates/{name}/tags", self.tags),
            ("GET", "/health", self.health),
            ("POST", "/files", self.upload),
            ("POST", "/process.Process/Start", self.start),
            ("POST", "/process.Process/Connect", self.output),
            ("POST", "/process.Process/SendInput", self.input),
            ("POST", "/process.Process/CloseStdin", self.close_input),
            ("POST", "/process.Process/Update", self.resize),
        ]

    def _admit(self, request, action):
        if not request.path.startswith(("/health", "/files", "/process")):
            if request.headers.get("X-API-KEY") != self.key:
                raise Refusal(401, f"Invalid API key {request.headers.get('X-API-KEY')}")
        elif self.key in str(request.headers):
            raise Refusal(400, "The API key was sent to a sandbox")

    def _error(self, request, refusal):
        is_connect = request.path.startswith("/process")
        code = _CONNECT_CODES.get(refusal.status, "unavailable") if is_connect else refusal.status
        return {"code": code, "message": refusal.message}

    async def create(self, request):
        asked, key = await request.json(), request.headers.get("Idempotency-Key") or object()
        if asked["templateID"] not in {"base", *self.images}:
            raise Refusal(404, f"template '{asked['templateID']}' not found")
        if key not in self._by_key:
            self._by_key[key] = self._new_machine(asked, asked.get("timeout", _DEFAULT_LIFE))
        return web.json_response(_described(self._by_key[key]), status=201)

    async def list(self, request):
        wanted = {unquote(k): unquote(v) for k, v in parse_qsl(request.query.get("metadata", ""))}
        found = [one for one in self.running if wanted.items() <= one.asked.get("metadata", {}).items()]
        page, cursor = self._page(found, request.query.get("limit", 100), request.query.get("nextToken"))
        return web.json_response([*map(_described, page)], headers=cursor and {"x-next-token": cursor})

    async def attach(self, request):
        machine = self._named(request)
        machine.end_at(max(machine.ends_at, time.time() + (await request.json())["timeout"]))
        return web.json_response(_described(machine))

    async def get(self, request):
        return web.json_response(_described(self._named(request)))

    async def extend(self, request):
        ends_at, machine = time.time() + (await request.json())["timeout"], self._named(request)
        self._check_life(ends_at - machine.started_at)
        machine.end_at(ends_at)
        return web.Response(status=204)

    async def destroy(self, request):
        machine = self._named(request)
        await machine.stop()
        del self.machines[machine.id]
        return web.Response(status=204)

    async def tags(self, request):
        if request.match_info["name"] not in self.images:
            raise Refusal(404, "Template not found")
        return web.json_response([{"tag": "default", "buildID": self.build_id, "createdAt": _moment(0)}])

    async def health(self, request):
        self._addressed(request)
        return web.Response(status=204)

    async def upload(self, request):
        path, part = request.query["path"], await (await request.multipart()).next()
        self._addressed(request).write(path, await part.read())
        return web.json_response([{"name": path.rpartition("/")[2], "type": "file", "path": path}])

    async def start(self, request):
        asked, machine = json.loads((await request.read())[5:]), self._addressed(request)
        argv = [asked["process"]["cmd"], *asked["process"].get("args", ())]
        command = await machine.start(argv, asked["process"].get("cwd"), on_terminal="pty" in asked)
        return await self._tell(request, machine, command, 0)

    async def output(self, request):
        """What was printed while nobody listened is not sent."""
        command = self._command(request, json.loads((await request.read())[5:]))
        return await self._tell(request, self._addressed(request), command, len(command.pieces))

    async def input(self, request):
        asked = await request.json()
        (data,) = asked["input"].values()
        await self._command(request, asked).send(base64.b64decode(data))
        return web.json_response({})

    async def close_input(self, request):
        self._command(request, await request.json()).process.stdin.close()
        return web.json_response({})

    async def resize(self, request):
        asked = await request.json()
        self._command(request, asked).resize(asked["pty"]["size"]["rows"], asked["pty"]["size"]["cols"])
        return web.json_response({})

    async def _tell(self, request, machine, command, index):
        async with self._stream(request, "application/connect+json") as response:
            await response.write(_event("start", {"pid": command.id}))
            async for stream, data in command.follow(index):
                if stream == "stdout" and self.pieces_to_drop:
                    self.pieces_to_drop -= 1
                else:
                    await response.write(_event("data", {stream: base64.b64encode(data).decode()}))
            if not machine.running:
                request.transport and request.transport.abort()
            else:
                await response.write(_event("end", {"exitCode": max(command.code, -1), "exited": True}))
                await response.write(_envelope(_END_OF_STREAM, {}))
        return response

    def _named(self, request):
        machine = self.machines.get(request.match_info["id"])
        if not (machine and machine.running):
            raise Refusal(404, "Sandbox not found")
        return machine

    def _addressed(self, request):
        machine = self.machines.get(request.headers["E2b-Sandbox-Id"])
        if not (machine and machine.running):
            raise Refusal(502, "The sandbox was not found")
        return machine

    def _command(self, request, asked):
        command = self._addressed(request).commands.get(asked["process"]["pid"])
        if not command or command.code is not None:
            raise Refusal(404, "process not found")
        return command


def _described(machine):
    return {
        "templateID": machine.asked["templateID"],
        "sandboxID": machine.id,
        "clientID": "stand-in",
        "envdVersion": "0.6.4",
        "startedAt": _moment(machine.started_at),
        "endAt": _moment(machine.ends_at),
        "cpuCount": 2,
        "memoryMB": 512,
        "diskSizeMB": 1024,
        "state": "running",
        "metadata": machine.asked.get("metadata", {}),
        "pausedRetentionSeconds": None,
        "expiresAt": None,
    }


def _moment(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _event(kind, fields):
    return _envelope(0, {"event": {kind: fields}})


def _envelope(flags, message):
    body = json.dumps(message).encode()
    return bytes([flags]) + len(body).to_bytes(4) + body
