"""Answers a browser's requests, from a store or from a remote runner."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from proveout_common.rpc.faults import Fault, as_fault, faults_from
from proveout_common.rpc.places import StorePlace
from proveout_common.text.i18n import N_, speaking
from proveout_protos import viewer_pb2 as rpc
from proveout_runner.store.store import Store
from proveout_runner.viewer.addresses import Address
from proveout_runner.viewer.pages import Page, gather, read_patch
from proveout_runner.viewer.queries import read_pulse
from proveout_runner.viewer.rendering import ASSETS, LANGUAGES, Frame, read_asset, render
from proveout_runner.viewer.server import Response
from proveout_runner.viewer.site import Folder, Site

if TYPE_CHECKING:
    from proveout_protos.viewer_pb2_grpc import ViewerAsyncStub

_CHOSEN_LANGUAGE = re.compile(rf"(?:^|; )proveout-language=({'|'.join(LANGUAGES)})(?:;|$)")
_STATUSES = {
    grpc.StatusCode.NOT_FOUND: HTTPStatus.NOT_FOUND,
    grpc.StatusCode.INVALID_ARGUMENT: HTTPStatus.BAD_REQUEST,
}

# The runner chooses the names, and none of them may lead out of the folder or be hidden.
_FILE_NAME = re.compile(r"(?:[a-z]+/)?[^/\\\0.][^/\\\0]*\.(?:html|svg|css|js|patch)")


@dataclass
class StorePages:
    """Answers from a store. Each request reads it afresh: there is no cache to go stale."""

    results: StorePlace
    title: str
    language: str

    async def check_store(self) -> None:
        async with self._store() as store:
            await store.query(read_pulse)

    async def answer(self, target: str, cookies: str) -> Response:
        address = Address.from_url(target)
        if address.kind in ASSETS:
            return Response(read_asset(address.kind), ASSETS[address.kind])
        chosen = _CHOSEN_LANGUAGE.search(cookies)
        language = chosen[1] if chosen else self.language
        # Links are relative, so that they keep the folder that the pages are served under.
        root = "../" * address.kind.count("/") or "./"
        frame = Frame(address, self.title, language, lambda to: root + to.url.removeprefix("/"), root)
        try:
            with speaking(frame.language):
                return await self._from_store(frame)
        except Exception as failure:
            fault = as_fault(failure)
            status = _STATUSES.get(fault.status, HTTPStatus.INTERNAL_SERVER_ERROR)
            return await _html(Page("fault", {"error": fault.error}), frame, status)

    async def _from_store(self, frame: Frame) -> Response:
        async with self._store() as store:
            if frame.address.kind == "patch":
                return Response(await read_patch(store, frame.address))
            # Before the page's own reads, so that what changes between them is fetched again.
            pulse = await store.query(read_pulse)
            if frame.address.kind == "pulse":
                return Response(pulse.encode())
            page = await gather(store, frame.address, served=True)
        return await _html(page, frame._replace(pulse=pulse), HTTPStatus.OK)

    async def write(self, path: Path) -> rpc.WritePagesResponse:
        async with self._store() as store:
            await store.query(read_pulse)
            with speaking(self.language):
                return await Site(store, Folder(path), self.title, self.language).write()

    @contextlib.asynccontextmanager
    async def _store(self) -> AsyncIterator[Store]:
        """Opens the store for one request: a slow page holds up no other, and the store may be replaced."""
        store = Store(self.results)
        try:
            yield store
        finally:
            await store.close()


async def _html(page: Page, frame: Frame, status: HTTPStatus) -> Response:
    body = await asyncio.to_thread(render, page.template, page.values, frame)
    return Response(body, "text/html; charset=utf-8", status)


@dataclass
class RemotePages:
    """Gets the pages from a runner that is elsewhere. The port and the folder are still here."""

    viewer: "ViewerAsyncStub"
    title: str
    language: str

    async def check_store(self) -> None:
        await self._get("/", "")

    async def answer(self, target: str, cookies: str) -> Response:
        try:
            return await self._get(target, cookies)
        except Fault as fault:
            return Response(str(fault).encode(), status=HTTPStatus.BAD_GATEWAY)

    async def write(self, path: Path) -> rpc.WritePagesResponse:
        folder, attempts = Folder(path), 0
        with faults_from("runner"):
            async for page in self.viewer.ReadPages(
                rpc.ReadPagesRequest(language=self.language, title=self.title)
            ):
                attempts = page.attempts
                if not _FILE_NAME.fullmatch(page.name):
                    raise Fault("bad-page", N_("The runner sent a page whose name leads out of the folder."))
                await asyncio.to_thread(folder.write, page.name, page.content)
        removed = await asyncio.to_thread(folder.remove_stale)
        return rpc.WritePagesResponse(attempts=attempts, files=len(folder.written), removed=removed)

    async def _get(self, target: str, cookies: str) -> Response:
        # Every site on this host's loopback shares its cookies, and the runner is to see only ours.
        own = "; ".join(one for one in cookies.split("; ") if one.startswith("proveout-"))
        request = rpc.GetPageRequest(target=target, cookies=own, language=self.language, title=self.title)
        with faults_from("runner"):
            page = await self.viewer.GetPage(request)
        return Response(page.content, page.content_type, HTTPStatus(page.status))
