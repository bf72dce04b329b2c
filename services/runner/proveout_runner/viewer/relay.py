"""The Viewer of a user whose runner is elsewhere: the port and the folder are here, the pages from there."""

import asyncio
import re
from http import HTTPStatus
from pathlib import Path

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.rpc.peer import Peer
from proveout_common.text.i18n import N_
from proveout_protos import viewer_pb2 as rpc
from proveout_protos.viewer_pb2_grpc import ViewerStub
from proveout_runner.viewer.folder import Folder
from proveout_runner.viewer.server import Response

# The runner chooses the names, and none of them may lead out of the folder or be hidden.
_FILE_NAME = re.compile(r"(?:[a-z]+/)?[^/\\\0.][^/\\\0]*\.(?:html|svg|css|js|patch)")


class RemotePages:
    def __init__(self, runner: Peer, title: str, language: str) -> None:
        self._channel = runner.aio_channel(runner.addresses[0])
        self._viewer = ViewerStub(self._channel)
        self._title = title
        self._language = language

    async def aclose(self) -> None:
        await self._channel.close()

    async def check_store(self) -> None:
        await self._get("/", "")

    async def answer(self, target: str, cookies: str) -> Response:
        try:
            return await self._get(target, cookies)
        except Fault as fault:
            return Response(str(fault).encode(), status=HTTPStatus.BAD_GATEWAY)

    async def write(self, path: Path) -> rpc.WritePagesResponse:
        folder, attempts = Folder(path), 0
        try:
            async for page in self._viewer.ReadPages(
                rpc.ReadPagesRequest(language=self._language, title=self._title)
            ):
                attempts = page.attempts
                if not _FILE_NAME.fullmatch(page.name):
                    raise Fault("bad-page", N_("The runner sent a page whose name leads out of the folder."))
                await asyncio.to_thread(folder.write, page.name, page.content)
        except grpc.RpcError as failure:
            raise Fault.from_rpc(failure, "runner") from None
        removed = await asyncio.to_thread(folder.remove_stale)
        return rpc.WritePagesResponse(attempts=attempts, files=len(folder.written), removed=removed)

    async def _get(self, target: str, cookies: str) -> Response:
        # Every site on this host's loopback shares its cookies, and the runner is to see only ours.
        own = "; ".join(one for one in cookies.split("; ") if one.startswith("proveout-"))
        request = rpc.GetPageRequest(target=target, cookies=own, language=self._language, title=self._title)
        try:
            page = await self._viewer.GetPage(request)
        except grpc.RpcError as failure:
            raise Fault.from_rpc(failure, "runner") from None
        return Response(page.content, page.content_type, HTTPStatus(page.status))
