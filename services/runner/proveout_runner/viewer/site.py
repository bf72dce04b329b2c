"""Writes the first page to a folder, and every page that can be reached from it."""

import asyncio
from pathlib import Path

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.rpc.places import StorePlace
from proveout_common.text.i18n import speaking
from proveout_protos.viewer_pb2 import WritePagesResponse
from proveout_runner.store.store import Store
from proveout_runner.viewer.activity import read_pulse
from proveout_runner.viewer.addresses import Address
from proveout_runner.viewer.folder import Folder
from proveout_runner.viewer.pages import Page, gather, read_patch
from proveout_runner.viewer.rendering import ASSETS, Frame, read_asset, render

_ENTRANCES = (Address("overview"), Address("compare"), Address("history"))


async def write_site(results: StorePlace, path: Path, title: str, language: str) -> WritePagesResponse:
    store = Store(results)
    try:
        await store.query(read_pulse)
        with speaking(language):
            return await _Site(store, Folder(path), title, language).write()
    finally:
        await store.close()


class _Site:
    def __init__(self, store: Store, folder: Folder, title: str, language: str) -> None:
        self._store = store
        self._folder = folder
        self._title = title
        self._language = language
        self._waiting = list(_ENTRANCES)
        self._files = {address: address.file for address in _ENTRANCES}

    async def write(self) -> WritePagesResponse:
        await asyncio.to_thread(self._write_assets)
        while self._waiting:
            await self._write_page(self._waiting.pop())
        return WritePagesResponse(
            attempts=sum(address.kind == "attempt" for address in self._files),
            files=len(self._folder.written),
            removed=await asyncio.to_thread(self._folder.remove_stale),
        )

    def _write_assets(self) -> None:
        for name in (*self._files.values(), *ASSETS):
            self._folder.refuse_if_taken(name)
        for name in ASSETS:
            self._folder.write(name, read_asset(name))

    async def _write_page(self, address: Address) -> None:
        try:
            if address.kind == "patch":
                patch = await read_patch(self._store, address)
                await asyncio.to_thread(self._folder.write, address.file, patch)
                return
            page = await gather(self._store, address, served=False)
        except Fault as fault:
            # One damaged or just deleted result must not cost the others their pages.
            if fault.status not in (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.DATA_LOSS):
                raise
            page = Page("fault", {"error": fault.error})
        await asyncio.to_thread(self._render, address, page)

    def _render(self, address: Address, page: Page) -> None:
        file = self._files[address]
        root = "../" * file.count("/")

        def link(target: Address) -> str:
            if target not in self._files:
                self._files[target] = target.file
                self._waiting.append(target)
            return root + self._files[target]

        frame = Frame(address, self._title, self._language, link, served=False, root=root)
        self._folder.write(file, render(page.template, page.values, frame))
