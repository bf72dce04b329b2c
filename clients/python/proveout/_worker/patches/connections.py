"""Hears of all that could reach a model: HTTP clients, other sockets, gRPC and subprocesses.

A library is patched when it is imported, so a project that imports none pays for none.
"""

import contextlib
import functools
import socket
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from proveout._worker.patches import audit
from proveout._worker.patches.http_clients import IS_SENDING, Listener

# For each module of a library: a module of this folder, and the function there that patches it.
_PATCHES = {
    "httpx": ("http_clients.httpx", "patch"),
    "httpx2": ("http_clients.httpx", "patch"),
    "aiohttp": ("http_clients.aiohttp", "patch"),
    "urllib3": ("http_clients.urllib3", "patch"),
    "requests": ("http_clients.urllib3", "patch_requests"),
    "botocore.endpoint": ("http_clients.urllib3", "patch_botocore"),
    "psycopg": ("databases", "hear_psycopg"),
    "psycopg2": ("databases", "hear_psycopg2"),
    "agents.tool_guardrails": ("guardrails", "hear_openai_guardrails"),
    "agents.run_internal.items": ("guardrails", "hear_openai_approvals"),
    "pydantic_ai.messages": ("guardrails", "hear_pydantic_denials"),
    "pydantic_ai.tool_manager": ("guardrails", "hear_pydantic_hooks"),
    "langgraph.prebuilt.tool_node": ("guardrails", "hear_langgraph_wrappers"),
    "langgraph.pregel._loop": ("guardrails", "hear_langgraph_nodes"),
    "agents.run_internal.turn_resolution": ("guardrails", "hear_openai_handoffs"),
}
_GRPC = ("grpc._channel", "grpc.aio._channel")
_METHODS = (b"GET", b"HEAD", b"POST", b"PUT", b"PATCH", b"DELETE", b"OPTIONS")


def watch_connections(listener: Listener) -> None:
    """Puts the patches in place, for good. A worker calls it once, before it starts a thread."""
    patches: dict[str, Callable[[ModuleType], None]] = {
        **{name: functools.partial(_patch_library, *how, listener) for name, how in _PATCHES.items()},
        **dict.fromkeys(_GRPC, functools.partial(_hear_grpc, listener)),
        "multiprocessing.process": functools.partial(_hear_processes, listener),
    }
    for name in patches.keys() & sys.modules.keys():
        patches.pop(name)(sys.modules[name])
    sys.meta_path.insert(0, _AfterImport(patches))
    audit.overhear("socket.connect", functools.partial(_connecting, listener))
    audit.overhear("http.client.send", functools.partial(_sending, listener))
    for event in ("subprocess.Popen", "os.posix_spawn", "os.system", "os.fork", "os.forkpty"):
        audit.overhear(event, lambda *_: listener.note_process())


class _AfterImport:
    """Finds no module itself, but has a function called with some as soon as they have been run."""

    def __init__(self, patches: dict[str, Callable[[ModuleType], None]]) -> None:
        self._patches = patches

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name not in self._patches:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None and (run := getattr(spec.loader, "exec_module", None)):

            def exec_module(module: ModuleType) -> None:
                run(module)
                # One loader may serve many modules, as that of a zip file does.
                if module.__name__ == name:
                    self._patches[name](module)

            setattr(spec.loader, "exec_module", exec_module)  # noqa: B010
        return spec


def _patch_library(ours: str, function: str, listener: Listener, library: ModuleType) -> None:
    with audit.muted:
        patch = getattr(import_module(f"{__package__}.{ours}"), function)
    # A module of the project's may have the library's name. If it is an HTTP client in a shape that we
    # do not know, its sockets show it as one that is not patched.
    with contextlib.suppress(AttributeError):
        patch(library, listener)


def _connecting(listener: Listener, frame: FrameType | None, connection: Any, address: Any) -> None:
    is_tcp = connection.family in (socket.AF_INET, socket.AF_INET6)
    is_unix = connection.family == socket.AF_UNIX
    if not (is_tcp or is_unix) or connection.type != socket.SOCK_STREAM or IS_SENDING.get():
        return
    # The requests of the one are heard of one by one, and the other talks to its own processes.
    exempt = ("http.client",) if is_tcp else ("multiprocessing.connection", "multiprocessing.forkserver")
    while frame is not None:
        if frame.f_globals.get("__name__") in exempt:
            return
        frame = frame.f_back
    if is_tcp:
        listener.note_connection(connection, f"{address[0]}:{address[1]}")
    else:
        path = address if isinstance(address, str) else bytes(address).decode(errors="replace")
        listener.note_backend(connection, "unix:" + path.replace("\0", "@"))


def _sending(listener: Listener, frame: FrameType | None, connection: Any, data: object) -> None:
    if IS_SENDING.get() or not isinstance(data, bytes) or not data.startswith(_METHODS):
        return
    words = data[:8192].partition(b"\r\n")[0].decode("latin-1").split(" ")
    if len(words) == 3 and words[2].startswith("HTTP/"):
        method, url, _ = words
        if url.startswith("/"):
            host = connection._tunnel_host or connection.host
            port = connection._tunnel_port or connection.port
            url = f"{'https' if connection.default_port == 443 else 'http'}://{host}:{port}{url}"
        listener.note_plain(method, url)


def _hear_grpc(listener: Listener, channels: ModuleType) -> None:
    """gRPC's sockets are not Python's."""

    def heard(call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def hear(self: Any, *arguments: Any, **options: Any) -> Any:
            server, method = (getattr(self, name, b"").decode("latin-1") for name in ("_target", "_method"))
            listener.note_grpc(server, method)
            return call(self, *arguments, **options)

        return hear

    for name, kind in vars(channels).copy().items():
        if name.endswith("MultiCallable"):
            for method in vars(kind).keys() & {"__call__", "with_call", "future"}:
                setattr(kind, method, heard(getattr(kind, method)))


def _hear_processes(listener: Listener, processes: Any) -> None:
    """No audit event tells of a process that `multiprocessing` spawns."""
    stock = processes.BaseProcess.start

    def start(self: Any) -> None:
        listener.note_process()
        stock(self)

    processes.BaseProcess.start = start
