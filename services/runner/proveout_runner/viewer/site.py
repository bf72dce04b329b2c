"""The pages as a folder of files, for `proveout view --out`."""

import asyncio
import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import _
from proveout_protos.viewer_pb2 import WritePagesResponse
from proveout_runner.store.store import Store
from proveout_runner.viewer.addresses import Address
from proveout_runner.viewer.pages import Page, gather, read_patch
from proveout_runner.viewer.rendering import ASSETS, Frame, read_asset, render

_ENTRANCES = (Address("overview"), Address("compare"), Address("history"))

_SUBFOLDERS = ("assets", "attempts", "compare", "evals", "history", "runs")
# `git apply` skips whatever comes before a patch's first header.
_COMMENTS = {
    ".html": "<!-- {} -->",
    ".svg": "<!-- {} -->",
    ".css": "/* {} */",
    ".js": "/* {} */",
    ".patch": "# {}",
}


class Folder:
    """A folder of pages, which may hold its owner's files too.

    Each file that is written starts with a comment that gives its name. Only a regular file that starts with
    its own name is ever replaced or removed, so a renamed copy of a page is as safe as any other file.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.written: set[str] = set()

    def refuse_if_taken(self, name: str) -> None:
        path = self._path / name
        with self._faults():
            if path.parent != self._path and _is_no_folder(path.parent):
                raise _in_the_way(path.parent)
            if os.path.lexists(path) and not self._is_ours(name):
                raise _in_the_way(path)

    def write(self, name: str, content: bytes) -> None:
        """Writes a file all at once, so that neither a browser nor a later call finds half of it."""
        self.refuse_if_taken(name)
        path = self._path / name
        partial = path.with_name(f".{path.name}.{secrets.token_hex(8)}")
        with self._faults():
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("xb") as file:
                    file.writelines((_mark(name), content))
                partial.replace(path)
            except BaseException:
                partial.unlink(missing_ok=True)
                raise
        self.written.add(name)

    def remove_stale(self) -> int:
        """Removes the files that were written before and not again, and says how many."""
        with self._faults():
            stale = [name for name in self._names() if name not in self.written and self._is_ours(name)]
            for name in stale:
                (self._path / name).unlink(missing_ok=True)
        return len(stale)

    def _names(self) -> Iterator[str]:
        for folder in _SUBFOLDERS:
            if (self._path / folder).is_dir() and not (self._path / folder).is_symlink():
                yield from (f"{folder}/{name}" for name in os.listdir(self._path / folder))

    def _is_ours(self, name: str) -> bool:
        path = self._path / name
        try:
            if path.suffix not in _COMMENTS or not stat.S_ISREG(path.lstat().st_mode):
                return False
            with path.open("rb") as file:
                # A checkout may have changed the line's ending.
                return file.readline(1000).rstrip() == _mark(name).rstrip()
        except OSError:
            return False

    @contextlib.contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = _("Pages cannot be written to {folder}: {reason}. Pass another folder to --out.")
            message = message.format(folder=self._path, reason=error.strerror)
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise Fault("disk-full", message, status=grpc.StatusCode.UNAVAILABLE) from error
            raise Fault("folder-unwritable", message) from error


class Site:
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


def _mark(name: str) -> bytes:
    return os.fsencode(_COMMENTS[Path(name).suffix].format(f"Written by proveout view as {name}") + "\n")


def _is_no_folder(path: Path) -> bool:
    return os.path.lexists(path) and not stat.S_ISDIR(path.lstat().st_mode)


def _in_the_way(path: Path) -> Fault:
    message = _(
        "{path} is in the way. proveout did not write it, and has left it as it is. "
        "Move it, or pass another folder to --out."
    )
    return Fault("file-in-the-way", message.format(path=path))
