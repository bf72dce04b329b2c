"""Vercel's sandbox API, as its SDK reads it. A machine is a sandbox with its one session."""

import asyncio
import base64
import codecs
import io
import json
import tarfile

from aiohttp import WSMsgType, web

from tests.support.clouds.stand_in import Refusal, StandIn

TEAM, PROJECT = "team_stand_in", "prj_stand_in"

_DEFAULT_LIFE = 300
_SESSION = "/v2/sandboxes/sessions/{session}"


class VercelStandIn(StandIn):
    @property
    def environ(self):
        return {
            "VERCEL_TOKEN": self.key,
            "VERCEL_TEAM_ID": TEAM,
            "VERCEL_PROJECT_ID": PROJECT,
            "PROVEOUT_VERCEL_URL": self.url,
        }

    def routes(self):
        return [
            ("POST", "/v3/sandboxes", self.create),
            ("GET", "/v2/sandboxes", self.list),
            ("GET", "/v2/sandboxes/{name}", self.get),
            ("PATCH", "/v2/sandboxes/{name}", self.update),
            ("DELETE", "/v2/sandboxes/{name}", self.destroy),
            ("POST", _SESSION + "/stop", self.stop),
            ("POST", _SESSION + "/extend-timeout", self.extend),
            ("POST", _SESSION + "/fs/write", self.upload),
            ("POST", _SESSION + "/cmd", self.start),
            ("GET", _SESSION + "/cmd/{command}", self.wait),
            ("GET", _SESSION + "/cmd/{command}/logs", self.output),
            ("POST", _SESSION + "/cmd/{command}/stdin", self.input),
            ("POST", _SESSION + "/interactive", self.offer_terminal),
            ("GET", "/terminals/{session}", self.terminal),
        ]

    def _admit(self, request, action):
        given = request.headers.get("Authorization"), request.query.get("teamId")
        if action != "terminal" and given != (f"Bearer {self.key}", TEAM):
            raise Refusal(403, f"Not authorized: {given[0]}", "forbidden")

    def _error(self, request, refusal):
        return {"error": {"code": refusal.code, "message": refusal.message}}

    async def create(self, request):
        asked = await request.json()
        tags = asked.get("tags", {})
        if asked["projectId"] != PROJECT or len(tags) > 5 or any(len(tag) > 256 for tag in tags.values()):
            raise Refusal(400, "Invalid request", "bad_request")
        if asked.get("image") not in {None, *self.images}:
            raise Refusal(404, "Image not found", "not_found")
        if any(machine.asked["name"] == asked["name"] for machine in self.machines.values()):
            raise Refusal(409, "The name is taken", "conflict")
        return _answer(self._new_machine(asked, asked.get("timeout", _DEFAULT_LIFE * 1000) / 1000))

    async def list(self, request):
        prefix = request.query.get("namePrefix", "")
        found = [one for one in self.machines.values() if one.asked["name"].startswith(prefix)]
        page, cursor = self._page(found, request.query.get("limit", 20), request.query.get("cursor"))
        pagination = {"count": len(page), "next": cursor}
        return web.json_response({"sandboxes": [*map(_sandbox, page)], "pagination": pagination})

    async def get(self, request):
        if request.query.get("resume") == "true":
            raise Refusal(400, "The stand-in resumes no sandbox")
        return _answer(self._named(request))

    async def update(self, request):
        machine = self._named(request)
        machine.asked["tags"] = (await request.json())["tags"]
        return _answer(machine)

    async def destroy(self, request):
        machine = self._named(request)
        await machine.stop()
        self.machines.pop(machine.id, None)
        return _answer(machine)

    async def stop(self, request):
        machine = self._session(request)
        await machine.stop()
        return _answer(machine)

    async def extend(self, request):
        more, machine = (await request.json())["duration"] / 1000, self._session(request)
        self._check_life(machine.ends_at + more - machine.started_at)
        machine.end_at(machine.ends_at + more)
        return _answer(machine)

    async def upload(self, request):
        with tarfile.open(fileobj=io.BytesIO(await request.read()), mode="r|gz") as tar:
            for entry in tar:
                self._session(request).write(entry.name, tar.extractfile(entry).read(), entry.mode)
        return web.json_response({})

    async def start(self, request):
        asked, machine = await request.json(), self._session(request)
        command = await machine.start([asked["command"], *asked["args"]], asked.get("cwd"))
        return web.json_response({"command": _command(machine, command)})

    async def wait(self, request):
        command = self._command(request)
        if request.query["wait"] == "true":
            await asyncio.shield(command.finished)
        return web.json_response({"command": _command(self._session(request), command)})

    async def output(self, request):
        """Always from the start, and as text."""
        machine, command = self._session(request), self._command(request)
        decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")}
        async with self._stream(request, "application/x-ndjson") as response:
            async for stream, data in command.follow(0):
                await response.write(_line(stream, decoders[stream].decode(data)))
            if not machine.running:
                await response.write(_line("error", {"code": "sandbox_stream_closed", "message": "Closed"}))
        return response

    async def input(self, request):
        asked, command = await request.json(), self._command(request)
        had = command.written - asked.get("offset", command.written)
        if had < 0:
            raise Refusal(400, "The offset is past the end")
        await command.send(base64.b64decode(asked.get("data", ""))[had:])
        if asked.get("close"):
            command.process.stdin.close()
        return web.json_response({"bytesWritten": command.written})

    async def offer_terminal(self, request):
        url = f"{self.url.replace('http', 'ws')}/terminals/{self._session(request).id}"
        return web.json_response({"url": url, "token": "for-one-terminal"})

    async def terminal(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        asked = await socket.receive_json()
        argv = [asked["command"], *asked["args"]]
        command = await self._session(request).start(argv, asked["cwd"], on_terminal=True)

        async def show():
            async for _, data in command.follow(0):
                await socket.send_bytes(data)
            await socket.send_json({"type": "exit", "code": command.code})

        showing = asyncio.create_task(show())
        async for message in socket:
            if message.type == WSMsgType.BINARY:
                await command.send(message.data)
            else:
                command.resize(message.json()["rows"], message.json()["cols"])
        showing.cancel()
        return socket

    def _named(self, request):
        for machine in self.machines.values():
            if machine.asked["name"] == request.match_info["name"]:
                return machine
        raise Refusal(404, "Sandbox not found", "not_found")

    def _session(self, request):
        machine = self.machines.get(request.match_info["session"])
        if not (machine and machine.running):
            raise Refusal(410, "The sandbox has stopped", "sandbox_stopped")
        return machine

    def _command(self, request):
        return self._session(request).commands[int(request.match_info["command"])]


def _answer(machine):
    sandbox, limit = _sandbox(machine), round((machine.ends_at - machine.started_at) * 1000)
    session = {"id": machine.id, "status": sandbox["status"], "cwd": "/root", "timeout": limit}
    return web.json_response({"sandbox": sandbox, "session": session | {"projectId": PROJECT}, "routes": []})


def _sandbox(machine):
    return {
        "name": machine.asked["name"],
        "currentSessionId": machine.id,
        "status": "running" if machine.running else "stopped",
        "tags": machine.asked.get("tags"),
    }


def _command(machine, command):
    fields = {"id": str(command.id), "name": "sh", "args": [], "cwd": "/", "startedAt": 0}
    return fields | {"sessionId": machine.id, "exitCode": command.code}


def _line(stream, data):
    return json.dumps({"stream": stream, "data": data}).encode() + b"\n"
