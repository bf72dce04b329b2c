"""One namespace of the Kubernetes API, through the SDK's asyncio client. Every failure is a Fault.

Objects stay JSON: the SDK's models take seconds to import, and turn away fields that are newer than they are.
"""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
from kubernetes.aio.client import ApiClient, Configuration
from kubernetes.client import Configuration as SyncConfiguration
from kubernetes.config import incluster_config, kube_config
from kubernetes.config.config_exception import ConfigException

from proveout_common.rpc.faults import Fault, backoff
from proveout_common.text.i18n import N_
from proveout_common.text.truncation import start_of
from proveout_sandbox.faults import Unavailable
from proveout_sandbox.providers.kubernetes.settings import ClusterSettings, unavailable
from proveout_sandbox.providers.kubernetes.status import Refusal, may_pass
from proveout_sandbox.threads import in_thread

_STDIN, _STDOUT = b"\x00", b"\x01"
_PIECE = 256 * 1024
_GOODBYE_SECONDS = 2.0
PAGE_SIZE = 250
_RIGHTS = (
    *(("", "pods", "", verb) for verb in ("create", "list", "watch", "patch", "delete")),
    ("", "pods", "exec", "get"),
    ("", "pods", "exec", "create"),
    ("networking.k8s.io", "networkpolicies", "", "list"),
)
_TIMEOUT = 30.0
_WATCH_SECONDS = 60
_CONNECTION_FIELDS = (
    "host",
    "ssl_ca_cert",
    "cert_file",
    "key_file",
    "verify_ssl",
    "tls_server_name",
    "proxy",
)


class ExecStream:
    """A GuestStream over an exec session, but for `cause_of_end`.

    The first byte of each WebSocket message names its stream.
    """

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket
        self._unsent = bytearray()
        self._queued, self._drained = asyncio.Event(), asyncio.Event()
        self._drained.set()
        self._sending = asyncio.create_task(self._send())
        # Never cancelled. It ends when the connection has.
        self.closed = asyncio.create_task(self._hang_up_in_the_end())

    async def read(self) -> bytes:
        while (message := await self._socket.receive()).type is aiohttp.WSMsgType.BINARY:
            if message.data[:1] == _STDOUT and len(message.data) > 1:
                return bytes(message.data[1:])
        self.close()
        return b""

    def write(self, data: bytes) -> None:
        if not self._sending.done():
            self._unsent += data
            self._queued.set()
            if len(self._unsent) > _PIECE:
                self._drained.clear()

    async def drain(self) -> None:
        await self._drained.wait()

    def close(self) -> None:
        self._sending.cancel()

    async def _send(self) -> None:
        with contextlib.suppress(aiohttp.ClientError, OSError):
            while await self._queued.wait():
                self._queued.clear()
                while piece := self._unsent[:_PIECE]:
                    del self._unsent[:_PIECE]
                    await self._socket.send_bytes(_STDIN + piece)
                    if len(self._unsent) <= _PIECE:
                        self._drained.set()

    async def _hang_up_in_the_end(self) -> None:
        await asyncio.wait([self._sending])
        self._unsent.clear()
        self._drained.set()
        # Cancelled, it drops the connection.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GOODBYE_SECONDS):
                await self._socket.close()


@dataclass(frozen=True)
class Credentials:
    """Where the cluster is and how to log in, found as kubectl finds them. Its methods block."""

    configuration: Any
    namespace: str
    # How kubectl is told of the same cluster.
    kubectl: tuple[str, ...]

    def authorization(self) -> str | None:
        """Renews a token that is due, which may run the kubeconfig's plug-in."""
        bearer = self.configuration.auth_settings().get("BearerToken")
        return bearer["value"] if bearer else None


def find_credentials(environ: Mapping[str, str], settings: ClusterSettings) -> Credentials:
    files = environ.get("KUBECONFIG", "")
    try:
        if not files and environ.get("KUBERNETES_SERVICE_HOST"):
            return _of_service_account(environ, settings)
        return _of_kubeconfig(files or os.path.join(environ.get("HOME", "~"), ".kube", "config"), settings)
    except Exception as error:
        # A parser's message quotes the file, which holds keys.
        reason = str(error) if isinstance(error, ConfigException | OSError) else type(error).__name__
        message = N_("No Kubernetes cluster is configured ({reason}).").format(reason=reason)
        raise Unavailable(message, N_("Set KUBECONFIG to its kubeconfig.")) from None


def _of_service_account(environ: Mapping[str, str], settings: ClusterSettings) -> Credentials:
    configuration, token = SyncConfiguration(), incluster_config.SERVICE_TOKEN_FILENAME
    loader: Any = incluster_config.InClusterConfigLoader
    loader(token, incluster_config.SERVICE_CERT_FILENAME, environ=environ).load_and_set(configuration)
    namespace = settings.namespace or Path(token).with_name("namespace").read_text().strip()
    return Credentials(configuration, namespace, ("kubectl", f"--namespace={namespace}"))


def _of_kubeconfig(files: str, settings: ClusterSettings) -> Credentials:
    configuration = SyncConfiguration()
    sdk: Any = kube_config
    merged = sdk.KubeConfigMerger(files).config
    if merged is None:
        raise FileNotFoundError(f"{files}: no such file")
    loader = sdk.KubeConfigLoader(merged, settings.context or None, config_base_path=None)
    loader.load_and_set(configuration)
    context = loader.current_context
    namespace = settings.namespace or context["context"].get("namespace") or "default"
    kubectl = (f"KUBECONFIG={files}", "kubectl", f"--context={context['name']}", f"--namespace={namespace}")
    return Credentials(configuration, namespace, kubectl)


class Api:
    """The calls on one namespace's Pods and policies. Its constructor blocks."""

    def __init__(self, environ: Mapping[str, str], settings: ClusterSettings) -> None:
        self.credentials: Credentials = find_credentials(environ, settings)
        self.namespace = self.credentials.namespace
        self.pods = f"/api/v1/namespaces/{self.namespace}/pods"
        # Each sandbox holds a connection for as long as it lives.
        configuration = Configuration(connection_pool_maxsize=0)
        for name in _CONNECTION_FIELDS:
            setattr(configuration, name, getattr(self.credentials.configuration, name, None))
        self.host = configuration.host
        with self._reaching():
            self._client: Any = ApiClient(configuration)
        self._renewing = asyncio.Lock()

    async def call(self, method: str, path: str, body: object = None, **query: object) -> Any:
        with self._reaching():
            response = await self._send(method, path, body, query, _TIMEOUT)
            return json.loads(await response.read())

    async def every(self, path: str, **query: object) -> list[Any]:
        found, more = [], dict[str, str]()
        while True:
            page = await self.call("GET", path, limit=PAGE_SIZE, **query, **more)
            found += page["items"]
            if not page["metadata"].get("continue"):
                return found
            more["continue"] = page["metadata"]["continue"]

    async def follow(self, name: str) -> AsyncGenerator[Any, None]:
        """A Pod now and after each change, or None when there is none. It sits out failures that may pass."""
        only, failures = {"fieldSelector": f"metadata.name={name}"}, 0
        while True:
            try:
                listed = await self.call("GET", self.pods, **only)
                yield next(iter(listed["items"]), None)
                since = {"resourceVersion": listed["metadata"]["resourceVersion"]}
                query = {"watch": "true", "timeoutSeconds": _WATCH_SECONDS, **only, **since}
                with self._reaching():
                    response = await self._send("GET", self.pods, None, query, _WATCH_SECONDS + _TIMEOUT)
                    with contextlib.closing(response):
                        async for line in response.content:
                            event = json.loads(line)
                            if event["type"] == "ERROR":
                                raise Refusal(410, event["object"].get("message", ""))
                            yield None if event["type"] == "DELETED" else event["object"]
            except Fault as fault:
                if not may_pass(fault):
                    raise
                await asyncio.sleep(backoff(min(failures, 4), first=0.25))
                failures += 1

    async def execute(self, name: str, container: str, command: Sequence[str]) -> ExecStream:
        query = [("container", container), *(("command", word) for word in command)]
        query += [("stdin", "true"), ("stdout", "true")]
        configuration = self._client.configuration
        with self._reaching():
            _, url, headers, *_ = await self._request("GET", f"{self.pods}/{name}/exec", None, query)
            try:
                async with asyncio.timeout(_TIMEOUT):
                    # The SDK's own way in ignores the kubeconfig's proxy and server name.
                    socket = await self._client.rest_client.pool_manager.ws_connect(
                        url,
                        headers=headers,
                        protocols=["v4.channel.k8s.io"],
                        proxy=configuration.proxy,
                        server_hostname=configuration.tls_server_name,
                        heartbeat=60,
                    )
            except aiohttp.WSServerHandshakeError as error:
                # But for a lack of rights, it means that the Pod or its node has just gone.
                status = error.status if error.status in (401, 403) else 503
                raise Refusal(status, f"pods/exec on {name}: HTTP {error.status}") from None
        return ExecStream(socket)

    async def lacking_rights(self) -> list[str]:
        lacking = []
        for group, resource, part, verb in _RIGHTS:
            what = {"group": group, "resource": resource, "subresource": part, "verb": verb}
            asked = {"spec": {"resourceAttributes": what | {"namespace": self.namespace}}}
            review = await self.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", asked)
            if not review["status"]["allowed"]:
                lacking.append(f"{verb} {resource}/{part}".rstrip("/"))
        return lacking

    async def close(self) -> None:
        await self._client.close()

    async def _request(
        self, method: str, path: str, body: object, query: Sequence[tuple[str, object]]
    ) -> Any:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        # An exec session is refused unless anything is accepted.
        headers = {"Accept": "application/json, */*", "Content-Type": kind}
        async with self._renewing:
            if authorization := await in_thread(self.credentials.authorization):
                headers["Authorization"] = authorization.strip()
        return await self._client.param_serialize(
            method, path, query_params=list(query), header_params=headers, body=body
        )

    async def _send(
        self, method: str, path: str, body: object, query: Mapping[str, object], timeout: float
    ) -> aiohttp.ClientResponse:
        request = await self._request(method, path, body, list(query.items()))
        answer = await self._client.call_api(*request, _request_timeout=timeout)
        response: aiohttp.ClientResponse = answer.response
        if response.status < 300:
            return response
        said = (await response.read()).decode(errors="replace")
        with contextlib.suppress(ValueError, KeyError, TypeError):
            said = str(json.loads(said)["message"])
        pause = response.headers.get("Retry-After", "")
        raise Refusal(response.status, start_of(said, 1000), min(int(pause), 60) if pause.isdecimal() else 0)

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError, json.JSONDecodeError) as error:
            message = N_("The cluster at {host} cannot be reached: {reason}")
            reason = str(error) or type(error).__name__
            raise unavailable(message.format(host=self.host, reason=reason), retryable=True) from None
